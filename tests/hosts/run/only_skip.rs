//! Tests `--only` and `--skip`.

use crate::support::*;

#[test]
fn a_cluster_grows_with_nothing_else_touched_and_an_unsafe_choice_is_refused() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_cluster("h1 h2", Rpm, ETCD, "");
    lab.inventory("h1", "h3");
    lab.add_group("old_etcd", "h2");
    for choice in ["--only remove", "--skip join"] {
        lab.assert_refused("h1 h2", choice).says("is not safe without `join h3`");
    }
    lab.scaleup("--yes --only start,convert")
        .exits(0)
        .says("Nothing to do among the operations that --only and --skip allow");

    let state = || (lab.disks("h1 h2"), lab.processes("h1 h2"));
    let before = state();
    lab.scaleup("--yes --only join").exits(0).says("left out by --only or --skip: ").says("remove h2");
    lab.assert_voters("h1 h2 h3");
    assert_eq!(state(), before);

    lab.stop_etcd("h3");
    lab.scaleup("--yes --skip start").exits(3).says("is not safe without `start h3`");
    lab.scaleup("--yes --only start,remove").exits(0);
    lab.assert_voters("h1 h3");
    lab.assert_retired("h2", Rpm);
}
