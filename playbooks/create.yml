---
# Runs on all members of a new cluster at once, after prepare.yml, because none of them serves until a majority is up.
- name: Start a new cluster
  tasks:
    - name: Copy the CA, if scaleup made it
      ca_key:

    # As soon as etcd has a write-ahead log, this task sets initial-cluster-state to `existing`. That stops the member
    # from creating an empty cluster if it ever loses its data.
    - name: Start etcd
      service:
        state: started
        enabled: true

    - name: Wait for it to be healthy
      wait_healthy:

    # The new config lists the current members, in place of any DNS discovery.
    - name: Write the config of an established member
      template:
        src: etcd.conf.j2
        dest: "{{ member.config_file }}"
      when: operation.rewrites_config
