#!/bin/sh
# Arguments: file=PATH for a file whose certificates are wanted, and name=HOST for a name to look up.

for question; do
  subject=${question#*=}
  case $question in
    file=*)
      if [ ! -f "$subject" ] || [ ! -s "$subject" ]; then continue; fi
      emit "pem:$subject" "$(head -c 1048576 "$subject" | sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p')"
      emit "written:$subject" "$(stat -Lc %Y "$subject")"
      ;;
    name=*) emit "name:$subject" "$(timeout 5 getent ahosts "$subject" | cut -d ' ' -f 1 | sort -u)" ;;
  esac
done
