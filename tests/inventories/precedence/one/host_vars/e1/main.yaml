e: host_vars
extra: host_vars
