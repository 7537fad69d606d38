---
# For --new-ca. Runs on one member at a time, the leader last. Each keeps its own certificates.
- name: Trust a new CA beside the old
  tasks:
    - name: Take a snapshot
      snapshot:
      when: operation.pauses_writes

    # This comes first, so that no member ever trusts a CA whose key is stored nowhere.
    - name: Keep the new CA
      ca_key:

    - block:
        - name: Add it to the trusted CAs
          certificates:

        # etcd reads its trusted CAs only as it starts.
        - name: Restart etcd
          restart_member:

        - name: Wait for it to be healthy
          wait_healthy:

      rescue:
        - name: Roll the member back
          put_back:

        - name: Wait for it to be healthy again
          wait_healthy:
          when: operation.has_restarted

        - fail:
