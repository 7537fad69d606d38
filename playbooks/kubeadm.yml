---
# Runs last, on one control-plane host that has the admin kubeconfig.
- name: Keep kubeadm's stored configuration in step
  tasks:
    - name: Update the kubeadm-config ConfigMap
      kubeadm_config:
