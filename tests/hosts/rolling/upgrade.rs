//! Tests upgrades by one minor version at a time, while one client writes and another must always be rejected.

use crate::support::*;

const ALL: &str = "h1 h2 h3";

/// Asserts that scaleup knows every setting in this etcd's `--help`, apart from those that scaleup sets itself.
pub fn assert_knows_settings(lab: &Lab, version: &str) {
    let own = "name|data-dir|wal-dir|.*(client|peer)-urls|initial-cluster(-state)?|force-new-cluster|config-file|version|\
               discovery-.*|(peer-)?(cert-file|key-file|ca-file|trusted-ca-file|client-cert-auth)";
    let keys = lab.on("h1", &format!("etcd --help 2>&1 | grep -oP '^\\s+--\\K[a-z0-9-]+' | grep -vxE '{own}'"));
    assert!(keys.lines().count() > 25, "{version}: {keys}");
    let settings: Vec<String> = keys.lines().map(|key| format!("{key}: x")).collect();
    lab.write("all.yml", &format!("etcd_settings: {{{}}}", settings.join(", ")));
    lab.scaleup("--dry-run -e @all.yml")
        .exits(3)
        .says("can't use `x` for snapshot-count")
        .never_says("no setting ")
        .never_says("a setting ");
}

#[test]
fn from_3_2_to_3_5_no_write_is_lost_and_nobody_gets_in_without_a_certificate() {
    needs_etcd!(V3_2);
    let lab = Lab::for_rolls(ALL, V3_2, "ETCD_DEBUG=false\nETCD_LOG_OUTPUT=stderr\n");
    // Configure the members as openshift-ansible did, where only `ca-file` makes etcd require client certificates.
    lab.on_each(ALL, "sed -i '/CLIENT_CERT_AUTH/d; s/TRUSTED_CA_FILE/CA_FILE/' /etc/etcd/etcd.conf");
    lab.assert_refused(ALL, "restart").says("edits that etcd has never run with");
    lab.on_each(ALL, "systemctl restart --no-block etcd");
    ALL.split(' ').for_each(|host| {
        eventually("it restarts", || {
            lab.try_on(host, "grep -qa ETCD_CA_FILE /proc/$(pgrep -x etcd)/environ").succeeded()
        })
    });
    ALL.split(' ').for_each(|host| lab.await_serving(host, &Lab::endpoint(host)));
    let urls: Vec<String> = Lab::endpoints(ALL).iter().map(|url| format!("{url}/version")).collect();
    let stranger = lab.in_background(&format!(
        "for _ in $(seq 3000); do [ ! -e done ] || break; curl -sSm 1 --cacert pki/ca.crt {} || true; sleep 0.3; done >let-in 2>refused",
        urls.join(" ")
    ));

    lab.assert_refused(ALL, &format!("-e etcd_version={V3_5}")).says("Upgrade to 3.3, then 3.4, then 3.5.16");
    lab.assert_refused(ALL, "-e etcd_version=3.3.99").says("can't install etcd 3.3.99").says("available versions");
    assert_knows_settings(&lab, V3_2);
    let mut elections = None;
    for (version, change) in
        [(V3_3, "3.2.21 → 3.3.15"), (V3_4, "+ client-cert-auth=true"), (V3_5, "+ log-outputs=stderr")]
    {
        let writer = lab.keep_writing_to(ALL);
        lab.scaleup(&format!("--yes -e etcd_version={version}"))
            .exits(0)
            .says(change)
            .says("saved snapshot")
            .says("is not the latest patch release of its series");
        for host in ALL.split(' ') {
            assert_eq!(lab.status(host)["version"], version);
        }
        lab.ask_as("h1", "pki/app", "pki/ca.crt").says(&format!(r#""etcdcluster":"{}.0""#, &version[..3]));
        writer.stop().assert_kept_on(ALL);
        lab.assert_elections(ALL, *elections.get_or_insert_with(|| lab.elections(ALL)));
        assert_knows_settings(&lab, version);
        if version == V3_4 {
            lab.assert_refused(ALL, "-e etcd_version=3.5.1").says("Use a later 3.5");
            lab.assert_refused(ALL, &format!("-e etcd_version={V3_3}")).says("would be a downgrade");
        }
    }
    lab.assert_refused(ALL, "-e etcd_version=3.6.4").says("Upgrade to 3.5.32 or later, then 3.6.4");
    lab.write("done", "");
    stranger.end().exits(0);
    assert_eq!(lab.read("let-in"), "");
    assert!(lab.read("refused").contains("certificate"), "{}", lab.read("refused"));
}

#[test]
fn a_package_goes_back_until_the_clusters_version_has_risen_and_then_only_forward() {
    let (lab, both) = (Lab::boot("h1 h2"), "h1 h2");
    lab.seed_cluster(both, Deb, V3_4, "");
    lab.list_as_root("h1, h2");
    lab.make_leader("h2");
    let (writer, upgrade) = (lab.keep_writing_to(both), format!("--yes -e etcd_version={V3_5}"));
    let starts =
        |host: &str| lab.on(host, "journalctl -q -o cat -u etcd | grep -c '^Starting'").parse::<u32>().unwrap();

    lab.scaleup(&format!("{upgrade} -e '{{etcd_settings: {{log-outputs: /nowhere/etcd.log}}}}'"))
        .exits(1)
        .says("2 voters, 2 healthy");
    assert_eq!(lab.status("h1")["version"], V3_4);
    lab.on("h1", "dpkg-query -W etcd-server | grep -F 3.4.23");

    let before = starts("h1");
    lab.scaleup(&format!("{upgrade} --limit h1")).exits(0).says("writes pause while it restarts");
    assert_eq!(starts("h1"), before + 1, "the package's own script restarted it");
    lab.scaleup("status").exits(0).says("the members run etcd 3.4.23 and 3.5.16").says("-e etcd_version=3.5.16");

    let breaks = format!(
        "for _ in $(seq 300); do
           curl -s --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key {}/version | grep -q 'cluster\":\"3.5' && break; sleep 0.2
         done
         $LAB_INSIDE on h2 sh -c 'echo ETCD_ELECTION_TIMEOUT=5 >>/etc/default/etcd; systemctl stop etcd'; exit 1",
        Lab::endpoint("h1")
    );
    lab.insert_task("roll.yml", "Check that it runs as planned", &lab.operator_task(&breaks));
    lab.scaleup(&format!("{upgrade} --playbooks playbooks"))
        .exits(1)
        .says("version has risen to 3.5")
        .says("can't be rolled back");
    lab.scaleup(&format!("{upgrade} -e '{{etcd_settings: {{election-timeout: 2500}}}}'"))
        .exits(0)
        .says("can't be undone");
    assert_eq!(lab.status("h2")["version"], V3_5);
    lab.assert_voters(both);

    // A restart must not bring into use another version that somebody has installed.
    lab.on("h1", &format!("rm /usr/bin/etcd; cp /lab/bin/{V3_4}/etcd /usr/bin/"));
    lab.assert_refused(both, "restart").says("a restart would bring up 3.4.23");
    writer.stop().assert_kept_on(both);
}

#[test]
fn a_new_member_joins_as_the_members_are_and_is_upgraded_with_them() {
    let lab = Lab::for_rolls("h1", V3_4, "");
    lab.power_on("h2:rpm");
    lab.list_as_root("h1, h2");
    lab.scaleup(&format!("--yes -e etcd_version={V3_5}")).exits(0);
    lab.assert_voters("h1 h2");
    assert!(["h1", "h2"].iter().all(|host| lab.status(host)["version"] == V3_5));
}
