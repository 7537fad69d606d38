---
# Runs for one client program at a time. A host is marked until its program is healthy, so a rerun resumes.
- name: Point a client at the members
  tasks:
    - block:
        # Only once the members that it is to list are voters, and can be reached from there.
        - name: Write its endpoints and certificates
          client_files:

        - name: Restart it
          client_restart:

        - name: Wait for it to be healthy
          client_wait:

      rescue:
        - name: Put its old files back
          client_restore:

        - name: Restart it as it was
          client_restart:

        - name: Wait for it to be healthy again
          client_wait:

        - fail:
