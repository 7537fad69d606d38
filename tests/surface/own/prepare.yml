- name: Write a file for each keyword
  tasks:
    - fail: {msg: "told to: {{ stop }}"}
      when: stop is defined

    - name: Use the helpers
      template: {src: helpers.j2, dest: /own/helpers, mode: 0640}

    - template: {src: empty.j2, dest: /own/when}
      when: [colour == 'red', member.host == inventory_hostname]
    - template: {src: empty.j2, dest: /own/unless}
      when: [true, false]

    - block:
        - template: {src: empty.j2, dest: /own/block}
      rescue:
        - template: {src: empty.j2, dest: /own/rescue}
      always:
        - template: {src: empty.j2, dest: /own/always}

    - import_tasks: imported.yml

    - command: /bin/true
      when: false
      register: outcome
    - template: {src: empty.j2, dest: /own/registered}
      when: outcome.skipped and not outcome.changed and not outcome.failed
