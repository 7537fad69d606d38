---
# Runs for one new member at a time, after prepare.yml. Each task skips what is already done, so a rerun resumes the
# join.
- name: Join the cluster
  tasks:
    - name: Copy the CA, if scaleup made it
      ca_key:

    - name: Snapshot the sole member
      snapshot:
      when: operation.costs_quorum and not operation.is_registered

    - block:
        # From etcd 3.4 the new member is added as a learner. Older versions add it as a voter.
        - name: Add the member
          member_add:

        - name: Write the config with the live member list
          template:
            src: etcd.conf.j2
            dest: "{{ member.config_file }}"
          when: not operation.has_own_data

        - name: Start etcd
          service:
            state: started
            enabled: true

        - name: Wait for it to catch up
          wait_caught_up:

        # A member that learns of authentication from the leader's snapshot can fail every login until it restarts.
        - when: operation.restarts_for_tokens
          block:
            - name: Take a snapshot
              snapshot:
              when: operation.costs_quorum and operation.is_registered

            - name: Restart it, so that it accepts logins
              service:
                state: restarted

            - name: Wait for it to catch up again
              wait_caught_up:

        - when: operation.as_learner
          block:
            - name: Check the learner's key count before promoting it
              verify_data:

            - name: Promote it to voter
              member_promote:

        - name: Wait for it to be healthy
          wait_healthy:

        - name: Compare its data with a member's
          verify_data:

      rescue:
        # If adding the new member cost a sole member its quorum, this task restarts that member as a cluster of one.
        - name: Take the member out again
          member_remove:

        - name: Stop it and set its data aside
          set_aside_data:

        - fail:
