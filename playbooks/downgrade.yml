---
# Runs once before the first member is rolled back to the series before, and once after the last.
- name: Enable or end a downgrade
  tasks:
    - when: operation.enables
      block:
        - name: Take a snapshot
          snapshot:

        - name: Lower the version of the cluster and of each database
          downgrade_enable:

    # The cluster's version then follows that of its oldest member.
    - name: End the downgrade
      downgrade_cancel:
      when: not operation.enables
