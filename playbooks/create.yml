---
# Runs on all the first members at once, after prepare.yml: none of them serves until a majority is up.
- name: Start a new cluster
  tasks:
    - name: Copy the CA, if scaleup made it
      ca_key:

    # As soon as etcd has a log, this sets initial-cluster-state to `existing`. With its data lost, it then can't found an
    # empty cluster.
    - name: Start etcd
      service:
        state: started
        enabled: true

    - name: Wait for it to be healthy
      wait_healthy:

    # With the live member list, in place of any DNS discovery.
    - name: Write the config of an established member
      template:
        src: etcd.conf.j2
        dest: "{{ member.config_file }}"
      when: operation.rewrites_config
