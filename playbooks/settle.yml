---
# Runs first, on a host where an earlier run has left a roll unfinished.
- name: Finish or roll back an unfinished update
  tasks:
    - name: Take a snapshot
      snapshot:
      when: operation.pauses_writes

    - name: Roll the member back
      put_back:
      when: operation.puts_back

    - name: Wait for it to be healthy
      wait_healthy:
      when: operation.awaits_health
