//! Tests `--new-ca`, for a cluster whose CA key was lost with its host.

use crate::support::*;

fn lab_without_its_ca_host(hosts: &str, kind: Kind, version: &str) -> Lab {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1 h2 h3", kind, version, "");
    lab.install("h4", kind, version);
    lab.cut_power("h3");
    lab.inventory("h1, h2", "h4");
    lab.add_group("old_etcd", "h3");
    lab
}

fn a_new_ca_is_trusted_beside_the_old(hosts: &str, kind: Kind, version: &str) {
    let lab = lab_without_its_ca_host(hosts, kind, version);
    let own_certificates = || ["h1", "h2"].map(|host| lab.on(host, "cat /etc/etcd/{server,peer}.{crt,key}"));
    let (writer, before) = (lab.keep_writing_to("h1 h2"), own_certificates());

    lab.assert_refused("h1 h2", "").says("etcd_ca_key_file").says("--new-ca");
    lab.scaleup("--dry-run -e etcd_ca_key_file=pki/ca.key").exits(0).says("+ join");
    lab.scaleup("--dry-run --new-ca").exits(0).says("writes pause while it restarts").says("+ join");
    assert_eq!(lab.read("etcd-ca-bundle.crt"), "");
    let ran = lab.scaleup("--yes --new-ca").exits(0).says("Wrote etcd-ca-bundle.crt");
    assert!(ran.stderr.find("✓ remove  h3").unwrap() < ran.stderr.find("trust   h").unwrap());

    assert_eq!(own_certificates(), before);
    let writes = writer.stop().assert_kept_on("h1 h2");
    assert!(!lab.etcdctl("h4", "--dial-timeout 1s --command-timeout 1s get anything").succeeded());
    lab.sh("cp etcd-ca-bundle.crt pki/ca.crt").exits(0);
    lab.assert_voters("h1 h2 h4");
    writes.assert_kept_on("h4");
    lab.scaleup("status").never_says("has the key");
    lab.scaleup("--yes --new-ca").exits(0).says("Nothing to do");
    lab.sh("mv pki old-pki").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters("h1 h2 h4");
}

#[test]
fn packages_on_current_etcd_get_a_new_ca() {
    a_new_ca_is_trusted_beside_the_old("h1 h2 h3 h4", Deb, ETCD);
}

#[test]
fn containers_on_3_2_get_a_new_ca() {
    needs_etcd!(V3_2);
    a_new_ca_is_trusted_beside_the_old("h1 h2 h3 h4", Podman, V3_2);
}

#[test]
fn a_roll_that_fails_is_undone_and_one_that_is_killed_resumes_with_the_same_ca() {
    let lab = lab_without_its_ca_host("h1 h2 h3 h4", Deb, ETCD);
    lab.make_leader("h2");

    lab.insert_task("trust.yml", "Wait for it to be healthy", "- command: /bin/false");
    lab.scaleup("--yes --new-ca --playbooks playbooks").exits(1).says("2 voters, 2 healthy");
    assert_eq!(lab.on("h1", "cat /etc/etcd/ca.crt"), lab.read("pki/ca.crt").trim());

    // After this kill every CA file holds both CAs. Only the mark shows that the last member has yet to load its file.
    lab.make_leader("h2");
    let hook = lab.operator_task("kill -9 $PPID");
    lab.insert_task("trust.yml", "Restart etcd", &format!("{hook}\n  when: member.host == 'h2'"));
    lab.sh(&format!("{} || exit $?", Lab::scaleup_line("--yes --new-ca --playbooks playbooks"))).exits(137);
    let (done, new_ca) = (lab.processes("h1"), lab.on("h1", "cat /etc/etcd/ca/ca.crt"));
    lab.scaleup("--yes").exits(1).says("~ settle  h2").says("Add --new-ca to finish");
    lab.assert_voters("h1 h2");
    lab.scaleup("--yes --new-ca --ca-bundle pki/ca.crt").exits(0).says("~ trust  h2");

    lab.assert_voters("h1 h2 h4");
    assert_eq!((lab.processes("h1"), lab.on("h4", "cat /etc/etcd/ca/ca.crt")), (done, new_ca));
}
