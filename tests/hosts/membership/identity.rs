//! Tests that members keep the names that clients know them by, however the inventory lists their hosts.

use serde_json::json;

use crate::support::*;

fn endpoint(host: &str) -> String {
    format!("http://{host}:12379")
}

/// Starts a plaintext cluster that uses host names and unusual ports. etcd comes from a tarball, and runs under a
/// custom unit.
fn seed_by_hand(lab: &Lab) {
    let peers = "etcd-1=http://h1:12380,etcd-2=http://h2:12380,etcd-3=http://h3:12380";
    for n in 1..=3 {
        let config = format!(
            "ETCD_NAME=etcd-{n}\nETCD_DATA_DIR=/srv/etcd-{n}\nETCD_INITIAL_CLUSTER={peers}\n\
             ETCD_LISTEN_PEER_URLS=http://0.0.0.0:12380\nETCD_INITIAL_ADVERTISE_PEER_URLS=http://h{n}:12380\n\
             ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:12379\nETCD_ADVERTISE_CLIENT_URLS=http://h{n}:12379\n"
        );
        let unit = "[Service]\nEnvironmentFile=/etc/site-etcd.env\nExecStart=/usr/local/bin/etcd\n[Install]\nWantedBy=multi-user.target\n";
        lab.put(&format!("h{n}"), "/etc/site-etcd.env", &config);
        lab.put(&format!("h{n}"), "/etc/systemd/system/site-etcd.service", unit);
    }
    lab.on_each("h1 h2 h3", &format!("ln -s /lab/bin/{ETCD}/* /usr/local/bin/; systemctl enable --now site-etcd"));
    ["h1", "h2", "h3"].iter().for_each(|host| lab.await_serving(host, &endpoint(host)));
}

#[test]
fn a_hand_made_plaintext_cluster_listed_by_address_is_started_rebuilt_restored_and_shrunk() {
    let lab = Lab::boot("h1 h2 h3");
    seed_by_hand(&lab);
    lab.write("hosts", "10.77.0.1[1:3]\n");
    let urls = || lab.etcdctl_near("h1", &endpoint("h1"), "member list | cut -d, -f3-5 | sort").exits(0).stdout;
    let (writer, before) = (lab.keep_writing("h1", &endpoint("h1")), urls());

    lab.on_each("h2 h3", "systemctl stop site-etcd");
    let plan = lab.scaleup("--dry-run --output json").exits(0).json_lines().remove(0);
    assert_eq!((&plan["operations"][1]["operation"], &plan["foreseen"]), (&json!("start"), &json!([])));
    assert!(!lab.runs_etcd("h2"));
    lab.scaleup("--yes").exits(0);

    lab.wipe_and_boot("h2");
    let events = lab.scaleup("--yes --output json").exits(0).json_lines();
    let [removal, join] = [0, 1].map(|index| &events[0]["operations"][index]);
    assert_eq!(
        (&removal["is_replaced"], &removal["member_name"], &join["name"]),
        (&json!(true), &json!("etcd-2"), &json!("etcd-2"))
    );
    assert_eq!(urls(), before);

    let writes = writer.stop();
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0);
    assert_eq!((urls(), lab.received("h3", "ETCD_DATA_DIR")), (before, "/srv/etcd-3".to_owned()));
    assert!(!lab.try_on("h1", "ls /usr/bin/etcd").succeeded());

    lab.cut_power("h3");
    lab.add_group("old_etcd", "10.77.0.13");
    lab.scaleup("--yes").exits(0);
    assert_eq!(lab.members_at("h1", &endpoint("h1")), ["etcd-1 http://h1:12380", "etcd-2 http://h2:12380"]);
    writes.assert_kept_at("h2", &endpoint("h2"));
}

#[test]
fn names_outlast_a_recovery_and_a_new_ca_in_one_run() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    let writer = lab.keep_writing_to("h1");
    lab.wipe_and_boot("h2");
    lab.inventory("10.77.0.11, 10.77.0.12", "");

    let ran = lab.on_terminal("recover --new-ca --ca-bundle pki/ca.crt", "y").exits(0).says("named h2");

    assert_eq!(ran.stdout.matches("Go ahead?").count(), 1);
    lab.assert_voters("h1 h2");
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn a_converted_member_that_is_rebuilt_keeps_its_old_clients() {
    let lab = Lab::boot("h1 h2");
    lab.seed_localhost("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");
    lab.scaleup("--yes").exits(0);

    lab.scaleup("--yes --replace h1").exits(0);

    lab.assert_voters("h1=default h2");
    lab.etcdctl_near("h1", "https://localhost:2379", "put still here").exits(0);
    lab.sh("ssh h1 cat /etc/etcd/server.crt | openssl verify -CAfile pki/ca.crt -verify_hostname etcd.example.com")
        .exits(0);
}
