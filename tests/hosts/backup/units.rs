//! Runs the systemd units in docs/systemd, on a lab host that stands for the operator's machine.

use super::support::*;
use crate::support::*;

#[test]
fn the_shipped_units_back_up_follow_and_verify() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.power_on("h2");
    lab.set_up_admin_machine("h2", "h1", "");

    lab.on("h2", "systemctl enable --now scaleup-backup.timer scaleup-backup-verify.timer");
    lab.on("h2", "systemctl start scaleup-backup.service; systemctl enable --now scaleup-backup-follow.service");
    let journal = || lab.on("h2", "journalctl -q -o cat -u 'scaleup-*'");
    eventually("the follower has started", || journal().contains("Saving every change"));
    lab.put_numbered("h1", 1..=5);
    let last = format!("ls /var/lib/scaleup-backup/{OBJECTS}/timelines/*/hashes/{:020}.json", lab.revision("h1"));
    eventually("the follower has saved the keys", || lab.try_on("h2", &last).succeeded());
    lab.on("h2", "systemctl stop scaleup-backup-follow.service; systemctl start scaleup-backup-verify.service");
    eventually("the verification is logged", || journal().contains("serves its 5 keys"));
    assert_eq!(lab.on("h2", "systemctl list-units --failed --no-legend 'scaleup-*'"), "");
}
