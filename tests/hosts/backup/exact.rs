//! For a random history, the export at any revision equals the cluster at that revision. SEED picks the history.

use fastrand::Rng;

use super::support::*;
use crate::support::*;

const ROUNDS: usize = 4;
const WRITES_A_ROUND: usize = 14;

/// Returns a line of shell that makes one random change. `$leases` holds the leases that exist.
fn random_write(random: &mut Rng) -> String {
    let [key, other] = [(); 2].map(|()| format!("k{}/{}", random.u8(0..3), random.u8(0..6)));
    let size = *random.choice(&[1, 20, 300, 3000, 9000]).unwrap();
    let value = format!("$(printf %0{size}d {})", random.u32(..));
    match random.u8(0..12) {
        0 => format!("e del {key}"),
        1 => format!("e del --prefix {}", &key[..2]),
        2 | 3 => format!("printf '\\nput %s-a %s\\ndel {other}\\nput {key}-b\\040%s\\n\\n\\n' {key} {value} 1 | e txn"),
        4 => format!(
            "lease=$(e lease grant {} | cut -d ' ' -f 2); e put {key} {value} --lease $lease",
            random.u32(900..9000)
        ),
        5 => format!("[ -z \"$lease\" ] || e put {key} {value} --lease $lease"),
        6 => "[ -z \"$lease\" ] || e lease revoke $lease; lease=".to_owned(),
        _ => format!("e put {key} {value}"),
    }
}

/// Returns the granted TTL of each key's lease.
fn lease_ttls(lab: &Lab, etcdctl: &str, contents: &Contents) -> Vec<serde_json::Value> {
    let leases = contents.keys.as_array().unwrap().iter().filter_map(|key| key["lease"].as_i64());
    let script: String = leases.map(|lease| format!("{etcdctl} lease timetolive {lease:x} -w json\n")).collect();
    lab.sh(&script).exits(0).json_lines().iter().map(|lease| lease["granted-ttl"].clone()).collect()
}

fn exports_equal_the_cluster(version: &str) {
    needs_etcd!(version);
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    let lab = Lab::for_guards("h1", version, "");
    lab.back_up_to("store");
    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    lab.sh(&format!("{etcdctl} put early yes --lease $({etcdctl} lease grant 777 | cut -d ' ' -f 2)")).exits(0);
    let follower = lab.follow("follower", "");

    let (mut points, mut compacted) = (Vec::new(), 0);
    for round in 0..ROUNDS {
        let before = lab.revision("h1");
        let writes: Vec<String> = (0..WRITES_A_ROUND).map(|_| random_write(&mut random)).collect();
        // The last lease outlives the round, so the follower is sure to learn its TTL.
        let last = format!("e put round {round} --lease $(e lease grant {} | cut -d ' ' -f 2)", 1000 + round);
        lab.sh(&format!("e() {{ {etcdctl} \"$@\"; }}\nlease=\n{}\n{last}\ne put end {round}", writes.join("\n")))
            .exits(0);
        let revision = lab.await_saved("h1", "");
        // Each point must be from before or after a compaction for certain, so none is compacted in a later round.
        if round % 2 == 1 {
            compacted = random.i64(before + 1..revision - 1);
            lab.etcdctl("h1", &format!("compact --physical {compacted}")).exits(0);
        }
        let middle = random.i64(before.max(compacted) + 1..=revision);
        points.extend([middle, revision].map(|point| (lab.contents("h1", point), compacted)));
    }
    let (last, _) = points.last().unwrap();
    lab.await_hashed("h1");
    let log = follower.stop();
    assert!(!log.contains("warning"), "SEED={seed}: {log}");

    for (contents, compacted) in &points {
        eprintln!("SEED={seed}: revision {}, compacted at {compacted}", contents.revision);
        lab.assert_exports(
            &export_line(&format!("--at-revision {}", contents.revision)),
            version,
            contents,
            *compacted,
        );
    }
    let restored = lab.with_stock_etcd("export.db", version, |stock| lease_ttls(&lab, stock, last));
    assert_eq!(restored, lease_ttls(&lab, &etcdctl, last));
    assert!(restored.contains(&777.into()) && restored.contains(&1003.into()), "{restored:?}");
    let verified = lab.scaleup("backup verify").exits(0).says("A scratch etcd on");
    verified.says(&format!("matches the hash that the cluster gave at revision {}", last.revision));
    lab.on("h1", "! ls /var/tmp/scaleup-verify.*; ! pgrep scratch-server");
}

#[test]
fn on_3_4() {
    exports_equal_the_cluster(V3_4);
}

#[test]
fn on_3_5() {
    exports_equal_the_cluster(LAST_3_5);
}

#[test]
fn on_3_6() {
    exports_equal_the_cluster(V3_6);
}

#[test]
fn on_3_7() {
    exports_equal_the_cluster(V3_7);
}
