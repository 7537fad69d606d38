---
# Runs on one member at a time, the leader last. A mark stays on the host from the first change until the member is
# healthy, so that the next run can finish an interrupted roll.
- name: Update a member
  tasks:
    - name: Take a snapshot
      snapshot:
      when: operation.takes_snapshot

    - block:
        - when: operation.purpose == 'certify'
          block:
            - name: Keep the CA, if scaleup made it
              ca_key:

            - name: Place the certificates
              certificates:

        - name: Replace certificates and CAs
          renew_certificates:
          when: operation.purpose in ['trust', 'renew', 'distrust']

        - name: Edit the config
          edit_config:
          when: not operation.moves and (operation.settings or operation.changes_software)

        - when: operation.moves
          block:
            - name: Write the unit
              template:
                src: etcd.service.j2
                dest: /etc/systemd/system/{{ member.unit }}
              when: member.runtime == 'binary'

            - name: Disable the unit's start timeout
              template:
                src: etcd-drop-in.conf.j2
                dest: /etc/systemd/system/{{ member.unit }}.d/zz-scaleup.conf
              when: member.runtime in ['package', 'binary']

            - name: Write the container's unit
              template:
                src: etcd-container.service.j2
                dest: /etc/systemd/system/{{ member.unit }}
              when: member.runtime in ['docker', 'podman']

            - name: Write the config
              template:
                src: etcd.conf.j2
                dest: "{{ member.config_file }}"

        # This task installs any new package while etcd is stopped, so the package's scripts can't restart etcd.
        - name: Restart etcd
          restart_member:
          when: operation.restarts

        - name: Wait for it to be healthy
          wait_healthy:

        - name: Check that it runs as planned
          verify_member:

        - name: Store the new peer URL
          member_update:
          when: operation.new_peer_url is not none

      rescue:
        - name: Roll the member back
          put_back:

        - name: Wait for it to be healthy again
          wait_healthy:
          when: operation.has_restarted

        - fail:

    - name: Wait for the cluster's version to rise
      wait_cluster_version:
      when: operation.raises_cluster_version
