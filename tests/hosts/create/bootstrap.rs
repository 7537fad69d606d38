//! Tests a cluster that starts on a bootstrap host, which leaves once the permanent members have joined.

use crate::support::*;

/// This pod stands in for an API server. It copies its config to the host, so that the test can see that it ran.
pub const POD: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: dependant}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  containers:
    - name: dependant
      image: registry.example.com/pause:1
      imagePullPolicy: Never
      command: [perl, -e, 'open I, \"/in/site.conf\"; open O, \">/out/ran\"; print O <I>; close O; $0 = \"dependant\"; sleep']
      volumeMounts: [{name: in, mountPath: /in}, {name: out, mountPath: /out}]
  volumes:
    - {name: in, hostPath: {path: {{ operation.config_dir }} }}
    - {name: out, hostPath: {path: /root}}
";

/// Lists h1 as the bootstrap host, which runs etcd as a static pod and `POD` beside it.
pub fn describe_bootstrap_host(lab: &Lab) {
    let variables = "etcd_bootstrap_manifests=pods etcd_bootstrap_configs=configs";
    lab.add_group("bootstrap_etcd", &format!("h1 etcd_runtime=static_pod etcd_image={} {variables}", image(ETCD)));
    lab.write("pods/dependant.yaml", POD);
    lab.write("configs/site.conf.j2", "etcd={{ member.client.url }}");
}

pub fn runs_dependant(lab: &Lab) -> bool {
    lab.try_on("h1", "pgrep -fx dependant").succeeded()
}

#[test]
fn dependants_are_served_at_once_and_the_others_join_as_they_come_up() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2:rpm");
    lab.start_kubelet("h1", &format!("{MANIFESTS} {ETCD}"));
    lab.inventory("h[2:4]", "");
    describe_bootstrap_host(&lab);
    lab.put("h1", &format!("{MANIFESTS}/dependant.yaml"), "left by the last try");
    lab.watch_manifests("h1", MANIFESTS);

    lab.scaleup("--yes").exits(3).says("a live cluster may be on h3 or h4");
    lab.scaleup("--bootstrap --dry-run").exits(0).says("+ place_pods").never_says("- remove");
    assert!(!lab.runs_etcd("h1"));
    lab.scaleup("--bootstrap --yes --wait 1s").exits(1).says("h3, h4 did not come up in time").says("✓ place_pods");
    lab.fetch_client_cert();
    lab.assert_voters("h1 h2");
    eventually("the dependant runs", || runs_dependant(&lab));
    assert_eq!(lab.on("h1", "cat /root/ran"), format!("etcd={}", Lab::endpoint("h1")));
    assert_eq!(lab.on("h1", "sort -u /root/appeared"), "dependant.yaml\netcd.yaml");

    let writer = lab.keep_writing_to("h2");
    std::thread::scope(|scope| {
        let run = scope.spawn(|| lab.scaleup("--yes --wait 5m >log 2>&1"));
        eventually("it waits for both", || lab.read("log").contains("for h3, h4 to come up"));
        lab.power_on("h4:rpm");
        eventually("h4 is prepared", || lab.try_on("h4", "grep -q existing /etc/etcd/etcd.conf").succeeded());
        eventually("h4 joins", || lab.read("log").contains("for h3 to come up"));
        lab.assert_voters("h1 h2 h4");
        assert!(runs_dependant(&lab));
        lab.power_on("h3:rpm");
        assert!(run.join().unwrap().succeeded(), "{}", lab.read("log"));
    });
    lab.assert_voters("h2 h3 h4");
    writer.stop().assert_kept_on("h2 h3 h4");
    eventually("the dependant is withdrawn", || !runs_dependant(&lab));
    assert!(!lab.runs_etcd("h1"));
    assert_eq!(
        lab.on("h1", &format!("find {MANIFESTS} /etc/kubernetes/bootstrap-configs /var/lib/scaleup -name '*.*'")),
        ""
    );

    lab.scaleup("--yes --bootstrap").exits(0).says("Nothing to do");
    lab.cut_power("h1");
    lab.scaleup("--yes --bootstrap").exits(0).says("Nothing to do").never_says("warning");
    lab.scaleup("status").exits(0);
}

#[test]
fn a_leftover_container_and_empty_or_absent_folders_are_no_obstacle() {
    let lab = Lab::boot("h1 h2:rpm");
    lab.install("h1", Podman, ETCD);
    lab.on("h1", &format!("podman create -q --name etcd_container {} etcd", image(ETCD)));
    lab.inventory("h2", "");
    lab.add_group("bootstrap_etcd", &format!("h1 etcd_runtime=podman etcd_image={}", image(ETCD)));
    lab.add_group("all:vars", "etcd_bootstrap_manifests=empty, etcd_bootstrap_configs=absent");
    lab.sh("mkdir empty").exits(0);

    let answered = lab.on_terminal("", "y").exits(0);
    assert_eq!(answered.stdout.matches("Go ahead?").count(), 1, "{}", answered.transcript());
    lab.fetch_client_cert();
    lab.assert_voters("h2");
    lab.assert_retired("h1", Podman);
    lab.on("h2", "systemctl -q is-enabled etcd");
}
