---
# Runs on all new members at once, before anything in the cluster changes.
- name: Prepare the new members
  tasks:
    - name: Install the package
      package:
      when: member.runtime == 'package'

    - name: Install the programs
      binary:
      when: member.runtime == 'binary'

    # A static pod doesn't need this task, because the kubelet pulls its image.
    - name: Fetch the image
      image:
      when: member.runtime in ['docker', 'podman']

    - name: Clear away any auto-started etcd
      set_aside_data:

    - name: Copy the members' unit and helper files
      layout:

    - name: Write the unit
      template:
        src: etcd.service.j2
        dest: /etc/systemd/system/{{ member.unit }}
      when: member.runtime == 'binary' and not member.inherits_unit

    - name: Disable the unit's start timeout
      template:
        src: etcd-drop-in.conf.j2
        dest: /etc/systemd/system/{{ member.unit }}.d/zz-scaleup.conf
      when: member.runtime in ['package', 'binary']

    - name: Write the container's unit
      template:
        src: etcd-container.service.j2
        dest: /etc/systemd/system/{{ member.unit }}
      when: member.runtime in ['docker', 'podman'] and not member.inherits_unit

    - name: Place the certificates
      certificates:

    # This task also opens the ports of a member that is yet to be converted, because the new members test them below.
    - name: Open the two ports
      open_ports:
      when: operation.opens_ports

    # The trial starts the real unit on the real ports. Its only peer doesn't exist, so it has no quorum and serves no
    # client.
    - block:
        - name: Start etcd on trial
          trial_start:
            src: etcd.conf.j2

        - name: Check both ports, both ways
          check_ports:
      always:
        - name: End the trial
          trial_stop:

        # With this config, an etcd that is started by accident can only join this cluster. It can't create a new one.
        - name: Write the config
          template:
            src: etcd.conf.j2
            dest: "{{ member.config_file }}"
