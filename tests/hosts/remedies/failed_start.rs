//! A member whose data passes scaleup's checks, and that still doesn't start.

use super::{add_stray_member, assert_whole, cluster};
use crate::support::*;

/// etcd writes a file of this name as it starts, to see that it can.
fn keep_from_starting(lab: &Lab, host: &str) {
    lab.stop_etcd(host);
    lab.on(host, &format!("mkdir -p {MEMBER}/.touch/in-the-way"));
}

#[test]
fn one_of_three_is_rebuilt_and_a_recovery_takes_the_next_survivor() {
    let lab = cluster("h1 h2 h3", "h1 h2 h3");
    lab.give_ca_key("h1");

    keep_from_starting(&lab, "h3");
    lab.scaleup("--yes").exits(1).says("--replace h3 rebuilds it from the others");
    lab.scaleup("--yes --replace h3").exits(0);
    assert_whole(&lab, "h1 h2 h3");

    // Two survivors of four voters have no quorum.
    add_stray_member(&lab, "");
    let members = lab.etcdctl("h1", "member list").exits(0).stdout;
    let stray = members.lines().find_map(|line| line.split_once(", unstarted")).unwrap().0;
    // A log shows that an entry was committed only once a later one has been written.
    lab.etcdctl("h1", "put later entry").exits(0);
    lab.stop_etcd("h1 h2 h3");
    lab.on("h3", &format!("rm -r {MEMBER}"));
    let plan = lab.scaleup("recover --dry-run").exits(0);
    let chosen = if plan.stdout.contains("! recover  h1") { "h1" } else { "h2" };
    keep_from_starting(&lab, chosen);
    lab.scaleup("recover --yes").exits(1).says(&format!("`recover --replace {chosen}` takes the next survivor"));
    // The failed try has taken the others out of that log, so the voter that can't be seen must be vouched for.
    let next = format!("recover --yes --replace {chosen}");
    lab.scaleup(&next).exits(3).says(&format!("add --assume-dead {stray}"));
    lab.scaleup(&format!("{next} --assume-dead {stray}")).exits(0);
    assert_whole(&lab, "h1 h2 h3");
}

#[test]
fn one_of_two_is_rebuilt_by_a_recovery_and_a_sole_member_is_restored() {
    let lab = cluster("h1 h2", "h1 h2");

    keep_from_starting(&lab, "h2");
    lab.scaleup("--yes").exits(1).says("`scaleup recover --replace h2` rebuilds it from the other member");
    lab.scaleup("recover --yes --replace h2").exits(0);
    assert_whole(&lab, "h1 h2");

    lab.add_group("old_etcd", "h2");
    lab.scaleup("--yes").exits(0);
    lab.scaleup("snapshot FILE").exits(0);
    keep_from_starting(&lab, "h1");
    lab.scaleup("--yes").exits(1).says("`scaleup recover --from-snapshot FILE` restores a snapshot");
    lab.scaleup("recover --yes --from-snapshot FILE").exits(0);
    assert_whole(&lab, "h1");
}
