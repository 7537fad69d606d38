#!/bin/sh
# Emits `firewalld` or `ufw` if that firewall is active.

if has firewall-cmd && systemctl is-active --quiet firewalld.service; then emit firewalld; fi
if has ufw && grep -qsi '^ENABLED=.\?yes' /etc/ufw/ufw.conf && ufw status | grep -q '^Status: active'; then emit ufw; fi
