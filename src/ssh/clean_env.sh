#!/bin/sh
# Runs a script in a clean environment, without the ETCD_* variables, TMOUT, shell functions and shell options that the
# host's login may export. The arguments are those of `sh -c`.
set -f
unset IFS
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
kept='HOME|USER|LOGNAME|PATH|LANG|TZ|SSH_CONNECTION|SUDO_(USER|UID|GID)|[a-z]+_proxy|[A-Z]+_PROXY|SSL_CERT_(FILE|DIR)'
kept="$kept|DOCKER_.*|CONTAINERS?_.*|REGISTRY_AUTH_FILE|KUBECONFIG"
unwanted=$(command awk -v kept="^($kept)\$" \
  'BEGIN { for (name in ENVIRON) if (name ~ /^[^ \t\n]+$/ && name !~ kept) print "-u" name }') || exit
# shellcheck disable=SC2086
exec env $unwanted /bin/sh -c "$@"
