//! Tests when clients get a new list of endpoints, and when they don't. The clients are stand-ins for OpenShift
//! masters, which log what they find each time that they start.

use crate::support::*;

const AS_ROOT: &str = "ansible_user=root, ansible_become=false";

fn urls(hosts: &str) -> Vec<String> {
    Lab::endpoints(hosts)
}

#[test]
fn masters_follow_a_replacement_one_at_a_time_and_a_failure_is_undone() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm h5");
    lab.seed_cluster("h1 h2 h3", Rpm, ETCD, "");
    // The masters list the members by host name, as openshift-ansible writes them.
    let by_name = |hosts: &str| hosts.split(' ').map(|host| format!("https://{host}:2379")).collect::<Vec<_>>();
    lab.start_master("h3", &by_name("h3 h1 h2"));
    lab.start_master("h5", &by_name("h1"));
    lab.inventory("h2, h3", "h4");
    lab.add_group("old_etcd", "h1");
    lab.add_group("masters", "h2, h3, h5");
    let starts = || ["h3", "h5"].map(|host| lab.master_log(host, "starting").len());

    let disks = lab.disks("h3 h5");
    lab.scaleup("--dry-run --diff").exits(0).says("repoint").says(&format!("+    - {}", Lab::endpoint("h4")));
    lab.scaleup("--yes -e etcd_management_state=unmanaged").exits(0).says("repoint");
    assert_eq!(lab.disks("h3 h5"), disks);
    lab.assert_refused("h1 h2 h3", "--skip clients").says("would leave openshift with no healthy endpoint");
    lab.scaleup("--yes --only join").exits(0).says("Not updated yet: openshift on h5");
    lab.assert_voters("h1 h2 h3 h4");
    assert_eq!(starts(), [1, 1]);

    lab.on("h3", &format!("touch /root/reject-{}:2379", ip("h4")));
    lab.scaleup("--yes").exits(1).says("origin-master-api.service has failed").says("this list is rejected");
    lab.assert_master_lists("h3", &by_name("h3 h1 h2"));
    lab.assert_voters("h1 h2 h3 h4");
    assert_eq!(starts(), [3, 1]);

    lab.on("h3", "rm /root/reject-*");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h2 h3 h4");
    let first = lab.assert_master_lists("h3", &[by_name("h3 h2"), urls("h4")].concat());
    let second = lab.assert_master_lists("h5", &urls("h2 h3 h4"));
    assert!(first["h1_is_up"] == true && second["h1_is_up"] == true);
    assert!(first["at"].as_f64() < lab.master_log("h5", "starting")[1]["at"].as_f64());
    lab.scaleup("--dry-run --exit-code").exits(0);

    // A member that is down stays in the clients' lists, and a client that is down doesn't block a repair.
    lab.stop_etcd("h2");
    lab.scaleup("--yes --only clients").exits(0).never_says("repoint");
    assert_eq!(starts(), [4, 2]);
    lab.on("h5", "systemctl stop ssh.service ssh.socket || true");
    lab.scaleup("--yes").exits(0).says("this client can't be inspected");
    lab.assert_voters("h2 h3 h4");
    lab.assert_refused("h2 h3 h4", "--replace h2").says("may be a client's only endpoint");
    lab.on("h5", "systemctl start ssh");

    // A master that has lost its certificates is not repaired while a guard holds another host.
    lab.on("h5", "rm /etc/origin/master/master.etcd-*");
    let job = format!("guard h4 -- bash -c 'touch held; {}'", until_file("done"));
    let guard = lab.in_background(&Lab::scaleup_line(&job));
    lab.await_file("held");
    lab.scaleup("--yes").exits(3).says("a guard holds this host");
    lab.write("done", "");
    guard.end().exits(0);
    lab.scaleup("--yes").exits(0).says("gets a client certificate");
    lab.assert_master_lists("h5", &urls("h2 h3 h4"));
    assert_eq!(lab.on("h5", "stat -c %a /etc/origin/master/master.etcd-client.key"), "600");
    assert_eq!(starts(), [4, 3]);

    // The new member's certificate is from a CA that no client trusts yet.
    lab.on("h3", "rm /etc/etcd/ca/ca.key");
    lab.inventory("h2, h3, h4", "h1");
    lab.add_group("masters", "h3, h5");
    lab.scaleup("--yes --new-ca").exits(0).says("adds to the CAs that it trusts");
    lab.assert_master_lists("h5", &urls("h2 h3 h4 h1"));
    assert_eq!(starts(), [5, 4]);
}

#[test]
fn a_master_with_no_unit_of_its_own_is_restarted_by_master_restart() {
    let lab = Lab::boot("h1:rpm h2:rpm h3");
    lab.seed_cluster("h1 h2", Rpm, ETCD, "");
    lab.start_master("h3", &urls("h1"));
    // From OpenShift 3.10 a master is a pod. A unit with a name that scaleup doesn't recognize stands in for the pod.
    lab.put(
        "h3",
        "/usr/local/bin/master-restart",
        "#!/bin/sh\necho $1 >>/root/restarted\n[ $1 != api ] || systemctl restart pod\n",
    );
    lab.on(
        "h3",
        "chmod +x /usr/local/bin/master-restart; systemctl disable -q --now origin-master-api; cd /etc/systemd/system
         mv origin-master-api.service pod.service; systemctl daemon-reload; systemctl start pod",
    );
    eventually("the master is back", || lab.sh("curl -fsk https://h3:8443/healthz").succeeded());
    lab.inventory("h1, h2", "");
    lab.add_group("masters", "h3");

    lab.scaleup("--yes").exits(0);

    lab.assert_master_lists("h3", &urls("h1 h2"));
    assert_eq!(lab.file_on("h3", "/root/restarted"), "api\ncontrollers\n");
}

#[test]
fn a_client_is_held_during_a_bootstrap_and_moved_before_the_bootstrap_member_leaves() {
    let lab = Lab::boot("h1:rpm h4");
    lab.inventory("h2, h3", "");
    lab.add_group("bootstrap_etcd", "h1");
    lab.add_group("masters", "h4");
    lab.add_group("all:vars", &format!("{AS_ROOT}, etcd_version={ETCD}"));
    // No etcd listens at this URL.
    let elsewhere = urls("h4");
    lab.start_master("h4", &elsewhere);
    // A pod that was placed on a bootstrap host doesn't count as a client.
    let (pod, manifest) = (
        format!("{MANIFESTS}/api.yaml"),
        format!("spec: {{containers: [{{command: [kube-apiserver, '--etcd-servers={}']}}]}}", elsewhere[0]),
    );
    lab.put("h4", &pod, &manifest);
    lab.put("h4", "/var/lib/scaleup/bootstrap.json", &format!(r#"{{"version":1,"files":["{pod}"]}}"#));

    lab.scaleup("--yes --bootstrap --wait 0s").exits(3).says("points at another cluster").says("--move-clients");
    assert!(!lab.runs_etcd("h1"));
    lab.scaleup("--yes --bootstrap --wait 0s --move-clients").exits(1).says(
        "Not updated yet: openshift on h4: its endpoint list would name 1 healthy member, and must name at least 2",
    );
    lab.fetch_client_cert();
    lab.assert_voters("h1");
    assert_eq!(lab.file_on("h4", MASTER_CONFIG), master_config(&elsewhere));
    assert_eq!(lab.master_log("h4", "starting").len(), 1);

    lab.power_on("h2:rpm");
    lab.scaleup("--yes --wait 0s --move-clients").exits(1);
    lab.assert_master_lists("h4", &urls("h1 h2"));

    lab.power_on("h3:rpm");
    lab.assert_refused("h1 h2", "--skip clients").says("must move off the bootstrap member h1 first");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h2 h3");
    assert_eq!(lab.assert_master_lists("h4", &urls("h2 h3"))["h1_is_up"], true);
    assert_eq!(lab.master_log("h4", "starting").len(), 3);
    assert_eq!(lab.file_on("h4", &pod), manifest);
}

#[test]
fn a_template_waits_for_a_whole_recovery_and_loopback_is_left_unless_asked() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_cluster("h2 h1", Rpm, ETCD, "");
    lab.write("app.j2", "# {{ motto }}\nservers = {{ endpoints | map(attribute='url') | join(' ') }}\n");
    let rendered = |hosts: &str| format!("# ours\nservers = {}\n", urls(hosts).join(" "));
    lab.put("h3", "/etc/app/app.conf", &rendered("h1 h2"));
    lab.put(
        "h3",
        "/etc/app/check",
        "cd /etc/app; test ! -e broken || cmp app.conf broken\n\
         for url in $(sed -n 's/^servers = //p' loaded); do curl -fsS --cacert ca --cert crt --key key $url/version && exit; done; exit 1",
    );
    lab.give_credentials("h3", ["/etc/app/ca", "/etc/app/crt", "/etc/app/key"]);
    lab.write(
        "host_vars/h3.yml",
        "{motto: ours, etcd_client_template: app.j2, etcd_client_config_file: /etc/app/app.conf, etcd_client_health_timeout: 3,
          etcd_client_reload_command: cp /etc/app/app.conf /etc/app/loaded, etcd_client_health_command: sh -e /etc/app/check}",
    );
    let unit = |list: &str| {
        format!(
            "[Service]\nExecStart=/usr/bin/kube-apiserver --etcd-servers={list} \\\n  --etcd-cafile=/etc/etcd/ca.crt \
             --etcd-certfile=/etc/etcd/peer.crt --etcd-keyfile=/etc/etcd/peer.key\n"
        )
    };
    let (unit_file, stacked) = ("/etc/systemd/system/kube-apiserver.service", unit("https://127.0.0.1:2379"));
    lab.put("h1", unit_file, &stacked);
    lab.inventory("h1", "h3, h4");
    lab.add_group("old_etcd", "h2");
    lab.add_group("kube_control_plane", "h1");
    lab.add_group("etcd_clients", "h3");
    lab.add_group("all:vars", AS_ROOT);

    lab.stop_etcd("h2");
    lab.on("h2", "rm -r /var/lib/etcd/member");
    lab.scaleup("recover --yes")
        .says("Not updated yet: template on h3: after a recovery, it waits until every wanted member is back: h4");
    lab.assert_voters("h1 h3");
    lab.scaleup("--yes --only clients").says("Not updated yet: template on h3: after a recovery");
    assert_eq!(lab.file_on("h3", "/etc/app/app.conf"), rendered("h1 h2"));

    lab.power_on("h4:rpm");
    lab.on("h3", "cp /etc/app/app.conf /etc/app/broken");
    lab.scaleup("--yes").exits(1).says("etcd_client_health_command exited with status 1");
    lab.assert_voters("h1 h3 h4");
    assert_eq!(
        ["app.conf", "loaded"].map(|name| lab.file_on("h3", &format!("/etc/app/{name}"))),
        [0; 2].map(|_| rendered("h1 h2"))
    );
    lab.on("h3", "rm /etc/app/broken");
    lab.scaleup("--yes --only clients").exits(0);
    assert_eq!(lab.file_on("h3", "/etc/app/loaded"), rendered("h3 h1 h4"));
    assert_eq!(lab.file_on("h1", unit_file), stacked);

    lab.scaleup("--yes -e etcd_client_list_all=true").exits(0).says("is stopped, and stays stopped");
    assert_eq!(lab.file_on("h1", unit_file), unit(&format!("https://127.0.0.1:2379,{}", urls("h3 h4").join(","))));
    assert_eq!(lab.try_on("h1", "systemctl is-active kube-apiserver").stdout, "inactive\n");
}

#[test]
fn forks_bounds_the_connections_of_a_plan_and_every_client_still_follows() {
    let lab = Lab::boot("h1:rpm h2:rpm h3 h4 h5");
    lab.seed_cluster("h1 h2", Rpm, ETCD, "");
    let masters = ["h3", "h4", "h5"];
    masters.iter().for_each(|host| lab.start_master(host, &urls("h1")));
    lab.list_as_root("h1, h2");
    lab.add_group("masters", "h3, h4, h5");

    let most = |arguments: &str| lab.most_connections(&Lab::scaleup_line(arguments), "h3 h4 h5");
    assert_eq!(most("--dry-run --diff"), 3);
    assert_eq!(most("--dry-run --diff --forks 1"), 1);
    lab.scaleup("--yes --forks 1").exits(0);
    masters.iter().for_each(|host| drop(lab.assert_master_lists(host, &urls("h1 h2"))));
}
