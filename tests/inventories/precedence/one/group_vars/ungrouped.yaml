loose: yes
