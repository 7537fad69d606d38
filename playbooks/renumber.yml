---
# Runs on one member at a time. In a recovery or a restore the member is stopped, and only its files change.
- name: Move a member to its new address
  tasks:
    - name: Take a snapshot
      snapshot:
      when: operation.takes_snapshot

    - block:
        - name: Add the new address to its certificates
          renew_certificates:
          when: operation.renewals | length > 0

        - name: Edit the config
          edit_config:

        - name: Restart etcd
          restart_member:
          when: operation.restarts

        # This comes before the wait, since a member that has fallen behind is sent a snapshot at its stored URL.
        - name: Store the new peer URL
          member_update:
          when: operation.new_peer_url is not none

      # A member whose old address is gone has nothing to go back to.
      rescue:
        - name: Roll the member back
          put_back:
          when: operation.can_be_undone

        - name: Wait for it to be healthy again
          wait_healthy:
          when: operation.can_be_undone and operation.has_restarted

        - fail:

    - when: not operation.is_offline
      block:
        - name: Wait for it to be healthy
          wait_healthy:

        - name: Check that it runs as planned
          verify_member:
