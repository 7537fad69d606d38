---
# Runs last, on one control-plane host that has the admin kubeconfig.
- name: Update kubeadm's stored configuration
  tasks:
    - name: Update the kubeadm-config ConfigMap
      kubeadm_config:
