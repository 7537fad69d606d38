#!/bin/sh
# Reads certificates and resolves host names, for the managed clients. Arguments: any number of file=PATH and name=HOST.
# Emits each file's certificates (`pem:PATH`) and mtime (`written:PATH`), and each name's addresses (`name:HOST`).

for question; do
  subject=${question#*=}
  case $question in
    file=*)
      if [ ! -f "$subject" ] || [ ! -s "$subject" ]; then continue; fi
      if is_too_large "$subject"; then emit file_too_large "$subject" && continue; fi
      emit "pem:$subject" "$(sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$subject")"
      emit "written:$subject" "$(stat -Lc %Y "$subject")"
      ;;
    name=*) emit "name:$subject" "$(timeout 5 getent ahosts "$subject" | cut -d ' ' -f 1 | sort -u)" ;;
  esac
done
