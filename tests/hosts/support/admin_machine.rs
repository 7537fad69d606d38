//! Sets a lab host up as the machine that runs the units in docs/systemd, as the manual describes.

use super::{Lab, ip};

impl Lab {
    /// Its inventory lists only `member`, with a backup store and with `variables`.
    pub fn set_up_admin_machine(&self, host: &str, member: &str, variables: &str) {
        let (units, scaleup) = (concat!(env!("CARGO_MANIFEST_DIR"), "/docs/systemd"), env!("CARGO_BIN_EXE_scaleup"));
        self.sh(&format!("scp -q {scaleup} {host}:/usr/bin/; scp -q {units}/* {host}:/etc/systemd/system/")).exits(0);
        self.on(
            host,
            "systemctl daemon-reload; useradd --system --create-home --home-dir /var/lib/scaleup-backup scaleup",
        );
        let key = self.on(
            host,
            &format!(
                "runuser -u scaleup -- sh -ec 'cd; mkdir .ssh; ssh-keygen -q -t ed25519 -N \"\" -f .ssh/id_ed25519
                 ssh-keyscan {} >.ssh/known_hosts; cat .ssh/id_ed25519.pub'",
                ip(member)
            ),
        );
        self.on(member, &format!("echo '{key}' >>/root/.ssh/authorized_keys"));
        let store = "etcd_backup_to=/var/lib/scaleup-backup/store";
        let inventory = format!("[etcd]\n{member} ansible_host={} ansible_user=root {store} {variables}\n", ip(member));
        self.put(host, "/etc/scaleup/hosts", &inventory);
    }
}
