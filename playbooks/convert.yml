---
# Moves a sole member from localhost to an address that new members can reach.
- name: Convert the localhost member
  tasks:
    - name: Take a snapshot
      snapshot:

    - name: Open the two ports
      open_ports:
      when: operation.opens_ports

    - block:
        - name: Keep the CA, if scaleup made it
          ca_key:

        - name: Place the certificates
          certificates:

        - when: operation.needs_restart
          block:
            - name: Write the config
              template:
                src: etcd.conf.j2
                dest: "{{ member.config_file }}"

            # A snapshot holds no v2 keys, so those need a copy made while etcd is stopped.
            - name: Restart etcd
              service:
                state: restarted
                copy_data: "{{ operation.has_v2_keys }}"

        - name: Wait for it to be healthy
          wait_healthy:

        - name: Reach it from the new members
          check_ports:

      rescue:
        - name: Restore the old files
          restore_files:

        - when: operation.has_restarted
          block:
            - name: Restart etcd as it was
              service:
                state: restarted

            - name: Wait for it to be healthy again
              wait_healthy:

        - fail:

    - name: Enable etcd at boot
      service:
        enabled: true

    # The peer URL is stored in the cluster's member list, so a new config and a restart don't change it.
    - name: Store the new peer URL
      member_update:
