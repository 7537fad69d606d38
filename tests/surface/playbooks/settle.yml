---
# Runs first, on a host where an earlier run has left a roll unfinished.
- name: End an unfinished roll
  tasks:
    - name: Take a snapshot
      snapshot:
      when: operation.pauses_writes

    - name: Put it back as it was
      put_back:
      when: operation.puts_back

    - name: Wait for it to be healthy
      wait_healthy:
      when: operation.awaits_health
