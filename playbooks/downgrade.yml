---
# Runs twice in a downgrade to the previous series: before the first member is rolled back, and after the last.
- name: Enable or end a downgrade
  tasks:
    - when: operation.enables
      block:
        - name: Take a snapshot
          snapshot:

        - name: Lower the version of the cluster and of each database
          downgrade_enable:

    # After this task, the cluster's version is again the lowest version that any member runs.
    - name: End the downgrade
      downgrade_cancel:
      when: not operation.enables
