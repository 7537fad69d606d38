# shellcheck shell=sh
# Arguments: the folder of etcd's log, then its configs or its manifest.

set -eu
log=$1
shift
for file; do
  while is_set_to_found "$file"; do
    if log_lists_members "$log"; then
      file=$(readlink -f "$file")
      # The kubelet would run a draft that lay in its own folder.
      case $file in *.yaml) draft=${file%/*/*}/.scaleup-manifest ;; *) draft=$file.scaleup ;; esac
      set_to_existing "$file" "$draft" "$file"
    else
      sleep 0.2
    fi
  done
done
