//! Runs autopilot for an hour of faults, under a writer and a real Patroni.

use std::time::{Duration, Instant};

use super::*;

const SPARES: [&str; 3] = ["h4", "h5", "h6"];

/// Returns the hosts of the voters, as `host` lists them.
fn voters(lab: &Lab, host: &str) -> Vec<String> {
    lab.members(host).iter().map(|line| line[..2].to_owned()).collect()
}

/// Each fault stands for another day, so the count of tries is reset before it. Nothing else is done for autopilot: a host
/// that it has replaced is never taken back, and serves again only if it is a spare.
#[test]
#[ignore = "make soak"]
fn an_hour_of_faults_needs_no_person_and_loses_no_write() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm h5:rpm h6:rpm h7 h8");
    lab.list_as_root("h1, h2, h3");
    lab.scaleup(&format!("--yes -e etcd_version={ETCD}")).exits(0);
    lab.fetch_client_cert();
    lab.put_numbered("h1", 1..=3);
    ["h7", "h8"].into_iter().for_each(|host| start_patroni(&lab, host, ALL));
    lab.add_group("spare_etcd", &SPARES.join(", "));
    lab.add_group("etcd_clients", "h7, h8");
    set_variables(&lab, "etcd_backup_to: store\n");
    let inserter = lab.keep_inserting("h7 h8");
    let (autopilot, began, mut random) =
        (start(&lab, "autopilot", "--yes"), Instant::now(), fastrand::Rng::with_seed(18));
    let minutes = std::env::var("MINUTES").map_or(60, |minutes| minutes.parse().unwrap());

    for round in (1..1000).take_while(|_| began.elapsed() < Duration::from_secs(60 * minutes)) {
        forget_tries(&lab, "h1 h2 h3 h4 h5 h6");
        let members = voters(&lab, "h1");
        let writer = lab.keep_writing_to(&members.join(" "));
        // h1 is never cut off, so it can always say who the voters are.
        let victim = members[random.usize(usize::from(round % 4 == 0)..members.len())].as_str();
        match round % 4 {
            1 => drop(lab.on(victim, "pkill -KILL -x etcd; systemctl stop etcd")),
            2 => empty(&lab, victim),
            3 => lab.corrupt_value_in_place(victim, 2),
            _ => drop(lab.call(&["near", victim, "ip", "link", "set", "eth0", "down"]).exits(0)),
        }
        autopilot.await_count("Done in", round);
        lab.call(&["near", victim, "ip", "link", "set", "eth0", "up"]).exits(0);
        let members = voters(&lab, "h1");
        assert_eq!(members.len(), 3, "{}", autopilot.log());
        assert_sound(&lab, &members.join(" "));
        std::thread::sleep(Duration::from_secs(30));
        inserter.assert_undisturbed();
        writer.stop().assert_kept_on(&members.join(" "));
        // The next writer uses the same keys.
        lab.etcdctl("h1", "del load/ --prefix").exits(0);
        println!("round {round} after {:.0?}: {victim} was struck, and the voters are {members:?}", began.elapsed());
    }

    assert_eq!(notified(&lab, "failed"), [] as [Value; 0], "{}", autopilot.log());
    autopilot.stop();
    lab.scaleup("backup verify").exits(0);
}
