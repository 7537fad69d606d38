---
# Runs on all newcomers at once, before anything in the cluster changes.
- name: Prepare the newcomers
  tasks:
    - name: Install the package
      package:
      when: member.runtime == 'package'

    - name: Install the programs
      binary:
      when: member.runtime == 'binary'

    # The kubelet fetches a static pod's.
    - name: Fetch the image
      image:
      when: member.runtime in ['docker', 'podman']

    - name: Clear away any auto-started etcd
      set_aside_data:

    - name: Copy the members' layout
      layout:

    - name: Write the unit
      template:
        src: etcd.service.j2
        dest: /etc/systemd/system/{{ member.unit }}
      when: member.runtime == 'binary' and not member.inherits_unit

    - name: Lift the unit's start timeout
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

    # On a member that is yet to be converted too, since its ports are checked from here.
    - name: Open the two ports
      open_ports:
      when: operation.opens_ports

    # The trial is the real unit on the real ports. Its only peer doesn't exist, so it serves no client.
    - block:
        - name: Start etcd on trial
          trial_start:
            src: etcd.conf.j2

        - name: Check both ports, both ways
          check_ports:
      always:
        - name: End the trial
          trial_stop:

        # From here on, a stray start can only join this cluster, never found another.
        - name: Write the config
          template:
            src: etcd.conf.j2
            dest: "{{ member.config_file }}"
