---
# Runs on the host where the snapshot will be restored, before any member is stopped.
- name: Unpack the snapshot
  tasks:
    - name: Install the restore tool
      package:
      when: member.runtime == 'package'

    - name: Install the restore tool from the archive
      binary:
      when: member.runtime == 'binary'

    - name: Fetch the image
      image:
      when: member.runtime in ['docker', 'podman']

    - name: Upload the snapshot, and unpack it beside the data
      snapshot_unpack:
