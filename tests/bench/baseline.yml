---
# The same safe procedure as a playbook, with no time wasted: no facts, no fixed pauses, and no restarts.
- name: Prepare the new members
  hosts: new_etcd
  gather_facts: false
  tasks:
    - name: Check that the package is there, and that no data is
      ansible.builtin.shell: rpm -q etcd && test ! -e /var/lib/etcd/member

    - name: Issue a certificate
      delegate_to: localhost
      ansible.builtin.command: >-
        openssl req -x509 -CA {{ pki }}/ca.crt -CAkey {{ pki }}/ca.key -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes
        -subj /CN={{ inventory_hostname }} -addext subjectAltName=IP:{{ hostvars[inventory_hostname].ansible_host }}
        -addext basicConstraints=CA:false -keyout {{ pki }}/{{ inventory_hostname }}.key -out {{ pki }}/{{ inventory_hostname }}.crt

    - name: Place it
      ansible.builtin.copy:
        src: "{{ pki }}/{{ item }}"
        dest: /etc/etcd/
        owner: etcd
        mode: "0600"
      loop: [ca.crt, "{{ inventory_hostname }}.crt", "{{ inventory_hostname }}.key"]

- name: Change the members, one at a time
  hosts: new_etcd
  gather_facts: false
  serial: 1
  vars:
    address: "{{ hostvars[inventory_hostname].ansible_host }}"
    etcdctl: >-
      etcdctl --cacert {{ pki }}/ca.crt --cert {{ pki }}/app.crt --key {{ pki }}/app.key
      --endpoints https://{{ hostvars[groups.etcd[0]].ansible_host }}:2379
  tasks:
    - name: Remove the dead member
      delegate_to: localhost
      ansible.builtin.shell: "{{ etcdctl }} member remove $({{ etcdctl }} member list | grep ', {{ item }},' | cut -d , -f 1)"
      loop: "{{ groups.old_etcd }}"

    - name: Check that every member is healthy
      delegate_to: localhost
      ansible.builtin.command: "{{ etcdctl }} endpoint health --cluster"

    - name: Add a learner
      delegate_to: localhost
      ansible.builtin.command: "{{ etcdctl }} member add {{ inventory_hostname }} --learner --peer-urls https://{{ address }}:2380"
      register: added
      until: added.rc == 0
      retries: 200
      delay: 0

    - name: Write the config
      ansible.builtin.copy:
        dest: /etc/etcd/etcd.conf
        mode: "0644"
        content: |
          {% for line in added.stdout_lines | select('match', 'ETCD_') %}
          {{ line }}
          {% endfor %}
          ETCD_DATA_DIR=/var/lib/etcd/
          ETCD_HEARTBEAT_INTERVAL=500
          ETCD_ELECTION_TIMEOUT=2500
          ETCD_ADVERTISE_CLIENT_URLS=https://{{ address }}:2379
          ETCD_LISTEN_CLIENT_URLS=https://{{ address }}:2379
          ETCD_LISTEN_PEER_URLS=https://{{ address }}:2380
          {% for prefix in ['ETCD', 'ETCD_PEER'] %}
          {{ prefix }}_CERT_FILE=/etc/etcd/{{ inventory_hostname }}.crt
          {{ prefix }}_KEY_FILE=/etc/etcd/{{ inventory_hostname }}.key
          {{ prefix }}_TRUSTED_CA_FILE=/etc/etcd/ca.crt
          {{ prefix }}_CLIENT_CERT_AUTH=true
          {% endfor %}

    - name: Start etcd, and wait for it to catch up
      ansible.builtin.systemd:
        name: etcd
        state: started
        enabled: true

    - name: Promote it
      delegate_to: localhost
      ansible.builtin.command: "{{ etcdctl }} member promote {{ added.stdout.split()[1] }}"
      register: promoted
      until: promoted.rc == 0
      retries: 200
      delay: 0
