---
# Runs for one managed client at a time. A mark stays on the host until the client is healthy, so a rerun can resume.
- name: Point a client at the members
  tasks:
    - block:
        # This task first checks that the members in the new list are voters, and that the client's host can reach them.
        - name: Write its endpoints and certificates
          client_files:

        - name: Restart it
          client_restart:

        - name: Wait for it to be healthy
          client_wait:

      rescue:
        - name: Restore its old files
          client_restore:

        - name: Restart it as it was
          client_restart:

        - name: Wait for it to be healthy again
          client_wait:

        - fail:
