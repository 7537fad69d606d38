//! Tests that `status` shows what scaleup has set aside, and that `clean` deletes only that.

use crate::support::*;

#[test]
fn clean_deletes_what_is_old_enough_and_only_while_the_cluster_is_sound() {
    let lab = Lab::for_guards("h1 h2 h3", ETCD, "");
    lab.put_numbered("h1", 1..=3);
    lab.scaleup("status").exits(0).never_says("Set aside");
    lab.scaleup("--yes --replace h3").exits(0);
    lab.on(
        "h3",
        &format!(
            "cp -a {MEMBER} {MEMBER}.aside.abc123; mkdir /root/precious; cd /var/backups/scaleup
             touch /root/precious/file operators-own.db; ln -s /root/precious $(ls -d 20*Z | head -n 1)/link"
        ),
    );
    let left =
        || lab.on("h3", "ls /var/backups/scaleup /var/lib/etcd | grep -v -e : -e '^$' | cut -c 1-12 | sort -u | xargs");
    let before = left();
    lab.scaleup("status").exits(0).says("Set aside: ").says("iB on h3");

    lab.scaleup("clean --older-than 1h --yes").exits(0).says("Nothing to do");
    lab.scaleup("clean --older-than 0s --dry-run --exit-code").exits(4).says("member.aside.abc123");
    lab.on_terminal("clean --older-than 0s", "no").exits(3);
    lab.scaleup("clean --older-than 0s --yes -e etcd_management_state=unmanaged").exits(3).says("unmanaged");
    lab.stop_etcd("h2");
    lab.scaleup("clean --older-than 0s --yes").exits(3).says("not every member is healthy");
    lab.scaleup("--yes").exits(0);
    lab.kill_before("roll.yml", "Restart etcd", "--limit h3 -e '{etcd_settings: {max-txn-ops: 200}}'");
    lab.scaleup("clean --older-than 0s --yes --limit h3").exits(3).says("unfinished work");
    lab.scaleup("--yes").exits(0);
    assert_eq!(left(), before);

    lab.scaleup("clean --older-than 0s --yes").exits(0).says("Deleted");

    assert_eq!(left(), "member operators-ow");
    lab.on("h3", "test -e /root/precious/file");
    lab.scaleup("status").exits(0).never_says("Set aside");
    lab.assert_has_numbered("h1 h2 h3", 3);
}
