//! Tests that real Kubernetes API servers keep serving while their etcd cluster is replaced.

use crate::support::*;

const CREDENTIALS: [&str; 3] = ["/etc/store/ca.crt", "/etc/store/client.crt", "/etc/store/client.key"];
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const KUBEADM_CONFIG: &str = "/etc/kubernetes/kubeadm-config.yaml";
const ENV_FILE: &str = "/etc/default/kube-apiserver";
const CURL: &str = "curl -fsSk -m 30 -H 'Authorization: Bearer lab'";
const OBJECTS: &str = "6443/api/v1/namespaces/kube-system/configmaps";

fn flags(host: &str, members: &str) -> Vec<String> {
    let [ca, certificate, key] = CREDENTIALS;
    let flags = format!(
        "--advertise-address={} --cert-dir=/etc/store/serving --etcd-cafile={ca} --etcd-certfile={certificate} --etcd-keyfile={key} \
         --etcd-servers={} --token-auth-file=/etc/store/tokens --service-account-issuer=https://example.com \
         --service-account-key-file=/etc/store/accounts.key --service-account-signing-key-file=/etc/store/accounts.key \
         --service-cluster-ip-range=10.79.0.0/24 --watch-cache=false",
        ip(host),
        Lab::endpoints(members).join(",")
    );
    flags.split(' ').map(str::to_owned).collect()
}

fn manifest(members: &str) -> String {
    let flags: String = flags("h5", members).iter().map(|flag| format!("    - {flag}\n")).collect();
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: kube-apiserver, namespace: kube-system}}  # by hand\nspec:\n  hostNetwork: true\n  \
         containers:\n  - name: kube-apiserver\n    image: registry.example.com/pause:1\n    command:\n    - /lab/kubernetes/kube-apiserver\n\
         {flags}    volumeMounts: [{{name: lab, mountPath: /lab}}, {{name: store, mountPath: /etc/store}}]\n  \
         volumes: [{{name: lab, hostPath: {{path: /lab}}}}, {{name: store, hostPath: {{path: /etc/store}}}}]\n"
    )
}

fn kubeadm_config(members: &str) -> String {
    let (items, [ca, certificate, key]) = (Lab::endpoints(members).join("\n    - "), CREDENTIALS);
    format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {{advertiseAddress: {}}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\netcd:\n  external:\n    \
         endpoints:\n    - {items}\n    caFile: {ca}\n    certFile: {certificate}\n    keyFile: {key}\n",
        ip("h5")
    )
}

fn env_file(members: &str) -> String {
    format!("# --etcd-servers=http://old:2379\nKUBE_API_ARGS=\"{}\"\n", flags("h6", members).join(" "))
}

fn give_secrets(lab: &Lab, host: &str) {
    lab.give_credentials(host, CREDENTIALS);
    lab.put(host, "/etc/store/accounts.key", &lab.read("pki/ca.key"));
    lab.put(host, "/etc/store/tokens", "lab,admin,1,system:masters\n");
}

fn await_ready(lab: &Lab, host: &str) {
    eventually("an API server is ready", || lab.sh(&format!("{CURL} https://{host}:6443/readyz")).succeeded());
}

/// Starts two API servers: one as a static pod on h5, and one as a systemd unit on h6.
fn start_api_servers(lab: &Lab) {
    let unit =
        format!("[Service]\nEnvironmentFile={ENV_FILE}\nExecStart=/lab/kubernetes/kube-apiserver $KUBE_API_ARGS\n");
    lab.put("h6", "/etc/systemd/system/kube-apiserver.service", &unit);
    lab.on("h6", "systemctl start kube-apiserver");
    lab.start_kubelet("h5", &format!("{MANIFESTS} {ETCD}"));
    ["h6", "h5"].into_iter().for_each(|host| await_ready(lab, host));
}

#[test]
fn a_pod_that_fails_its_health_check_runs_with_its_old_manifest_again() {
    needs_kubelet!();
    let lab = Lab::boot("h1:rpm h2:rpm h5:rpm");
    lab.seed_cluster("h1 h2", Rpm, ETCD, "");
    give_secrets(&lab, "h5");
    lab.put("h5", MANIFEST, &manifest("h1"));
    lab.start_kubelet("h5", &format!("{MANIFESTS} {ETCD}"));
    await_ready(&lab, "h5");
    let command_line = "ps -wwo args= -C kube-apiserver";
    lab.put("h5", "/root/check", &format!("! {command_line} | tee -a /root/seen | grep {}", ip("h2")));
    lab.inventory("h1, h2", "");
    lab.add_group("kube_control_plane", "h5");

    lab.scaleup("--yes -e '{etcd_client_health_command: sh /root/check, etcd_client_health_timeout: 60}'")
        .exits(1)
        .says("etcd_client_health_command exited with status 1");

    lab.try_on("h5", "cat /root/seen").says(&flags("h5", "h1 h2").join(" "));
    assert_eq!(lab.file_on("h5", MANIFEST), manifest("h1"));
    lab.try_on("h5", command_line).says(&flags("h5", "h1").join(" "));
    await_ready(&lab, "h5");
    assert_eq!(lab.on("h5", &format!("ls -A {MANIFESTS}")), "kube-apiserver.yaml");
}

#[test]
fn one_of_two_api_servers_always_serves_while_every_member_is_replaced() {
    needs_kubelet!();
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm h5:rpm h6:rpm");
    lab.seed_cluster("h1 h2 h3", Rpm, ETCD, "");
    ["h5", "h6"].into_iter().for_each(|host| give_secrets(&lab, host));
    lab.put("h5", MANIFEST, &manifest("h1 h2 h3"));
    lab.put("h5", KUBEADM_CONFIG, &kubeadm_config("h1 h2 h3"));
    lab.put("h6", ENV_FILE, &env_file("h1 h2 h3"));
    start_api_servers(&lab);
    lab.write("object", "{metadata: {name: first}, data: {written: at the start}}");
    lab.sh(&format!("{CURL} https://h5:{OBJECTS} -H 'Content-Type: application/yaml' --data-binary @object")).exits(0);

    // The script asks h5 a second time, because h5 may have come back while h6 was being asked.
    let watcher = lab.in_background(&format!(
        "ask() {{ {CURL} -o /dev/null https://$1:{OBJECTS}/first && echo $1; }}
         for _ in $(seq 5000); do [ ! -e done ] || break; ask h5 || ask h6 || ask h5 || echo neither; sleep 0.3; done >answers 2>errors"
    ));
    for (leaving_member, members, on_h5, on_h6) in [
        ("h1", "h2 h3 h4", "h2 h3 h4", "h2 h3 h4"),
        ("h2", "h3 h4 h5", "h5 h3 h4", "h3 h4 h5"),
        ("h3", "h4 h5 h6", "h5 h4 h6", "h6 h4 h5"),
    ] {
        lab.inventory(&members.replace(' ', ", "), "");
        lab.add_group("old_etcd", leaving_member);
        lab.add_group("kube_control_plane", "h5, h6");
        lab.scaleup("--yes").exits(0);
        lab.assert_voters(members);
        assert_eq!(lab.file_on("h5", MANIFEST), manifest(on_h5));
        assert_eq!(lab.file_on("h5", KUBEADM_CONFIG), kubeadm_config(on_h5));
        assert_eq!(lab.file_on("h6", ENV_FILE), env_file(on_h6));
        for (host, list) in [("h5", on_h5), ("h6", on_h6)] {
            lab.try_on(host, "ps -wwo args= -C kube-apiserver").says(&flags(host, list).join(" "));
        }
    }
    lab.write("done", "");
    watcher.end().exits(0);

    let answers = lab.read("answers");
    assert!(answers.contains("h5") && answers.contains("h6") && !answers.contains("neither"), "{}", lab.read("errors"));
    for host in ["h5", "h6"] {
        lab.sh(&format!("{CURL} https://{host}:{OBJECTS}/first")).exits(0).says("at the start");
    }
    assert_eq!(lab.on("h6", "journalctl -q -o cat -u kube-apiserver | grep -c '^Started '"), "4");
    assert_eq!(lab.on("h5", &format!("ls -A {MANIFESTS}")), "kube-apiserver.yaml");
    lab.on("h5", &format!("/lab/kubernetes/kubeadm config validate --config {KUBEADM_CONFIG}"));
}

/// The test covers conversion and growth, a dead host, TLS, authentication, a new CA, and an upgrade to 3.6.
#[test]
fn one_of_two_api_servers_takes_writes_through_every_job() {
    needs_kubelet!();
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm h5 h6");
    let plain = format!("http://{}:2379", ip("h1"));
    lab.install("h1", Rpm, LAST_3_5);
    let urls = format!("ETCD_LISTEN_CLIENT_URLS={plain}\nETCD_ADVERTISE_CLIENT_URLS={plain}");
    lab.on("h1", &format!("echo '{urls}' >>/etc/etcd/etcd.conf; systemctl enable -q --now etcd"));
    lab.make_cluster_ca();
    ["h5", "h6"].into_iter().for_each(|host| give_secrets(&lab, host));
    let [ca, certificate, key] = CREDENTIALS;
    let in_plain_text = |text: String, separator: &str| {
        let tls = format!(
            "--etcd-cafile={ca}{separator}--etcd-certfile={certificate}{separator}--etcd-keyfile={key}{separator}"
        );
        text.replace(&tls, "").replace(&Lab::endpoint("h1"), &plain)
    };
    lab.put("h5", MANIFEST, &in_plain_text(manifest("h1"), "\n    - "));
    lab.put("h6", ENV_FILE, &in_plain_text(env_file("h1"), " "));
    start_api_servers(&lab);
    // The script asks h5 a second time, because h5 may have come back while h6 was being asked.
    let writer = lab.in_background(&format!(
        "put() {{ {CURL} -o /dev/null https://$1:{OBJECTS} -H 'Content-Type: application/yaml' -d '{{metadata: {{generateName: load-}}}}' && echo $1 || ! date +\"%T $1\" >&2; }}
         for _ in $(seq 9000); do [ ! -e done ] || break; put h5 || put h6 || put h5 || echo neither; sleep 0.5; done >answers 2>errors"
    ));
    let excused = std::cell::Cell::new(0);
    let run = |members: &str, leaving_members: &str, arguments: &str| {
        lab.list_as_root(members);
        lab.add_group("old_etcd", leaving_members);
        lab.add_group("kube_control_plane", "h5, h6");
        lab.scaleup(&format!("--yes {arguments}")).exits(0).never_says("will be DOWN");
        ["h5", "h6"].into_iter().for_each(|host| await_ready(&lab, host));
        assert_eq!(lab.read("answers").matches("neither").count(), excused.get(), "{}", lab.read("errors"));
    };

    run("h1, h2, h3", "", "-e etcd_tls=false");
    lab.cut_power("h3");
    // An API server notices a dead connection only when a request on it fails, whatever scaleup does.
    lab.write("object", "{metadata: {generateName: probe-}}");
    for host in ["h5", "h6"] {
        let put = format!("{CURL} https://{host}:{OBJECTS} -H 'Content-Type: application/yaml' --data-binary @object");
        eventually("an API server avoids the dead host", || (0..9).all(|_| lab.sh(&put).succeeded()));
    }
    let before = lab.read("answers").lines().count();
    eventually("a write gets through", || lab.read("answers").lines().skip(before + 1).any(|host| host != "neither"));
    excused.set(lab.read("answers").matches("neither").count());
    run("h1, h2, h4", "h3", "");
    run("h1, h2, h4", "", "-e etcd_tls=true");
    run("h1, h2, h4", "", "-e etcd_auth=true -e etcd_root_password=secret");
    run("h1, h2, h4", "", "rotate-certs --ca");
    run("h1, h2, h4", "", "rotate-certs --drop-old-ca");
    run("h1, h2, h4", "", &format!("-e etcd_version={V3_6}"));

    lab.write("done", "");
    writer.end().exits(0);
    lab.sh("rm -r pki").exits(0);
    lab.fetch_client_cert();
    let prefix = "/registry/configmaps/kube-system/load-";
    lab.etcdctl("h4", &format!("get --prefix {prefix}")).exits(1);
    let stored = lab.etcdctl("h4", &format!("--user root:secret get --prefix --keys-only {prefix}")).exits(0).stdout;
    assert!(stored.matches(prefix).count() >= lab.read("answers").lines().count() - excused.get());
    lab.etcdctl("h4", "--user root:secret endpoint status").says(V3_6);
}

#[test]
fn an_api_server_follows_both_of_kubesprays_clusters_to_another_host() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2 h6");
    lab.seed_with(&KUBESPRAY_HOST, "h1", ETCD);
    lab.seed_kubespray_events("h1");
    give_secrets(&lab, "h6");
    let arguments = |member: &str| {
        let overrides = format!("--etcd-servers-overrides=/events#{}", events_endpoint(member));
        format!("{} {overrides}", flags("h6", member).join(" "))
    };
    lab.put("h6", ENV_FILE, &format!("KUBE_API_ARGS=\"{}\"\n", arguments("h1")));
    let unit =
        format!("[Service]\nEnvironmentFile={ENV_FILE}\nExecStart=/lab/kubernetes/kube-apiserver $KUBE_API_ARGS\n");
    lab.put("h6", "/etc/systemd/system/kube-apiserver.service", &unit);
    lab.on("h6", "systemctl start kube-apiserver");
    await_ready(&lab, "h6");
    lab.list_as_root("h2 etcd_member_name=etcd2");
    lab.add_group("old_etcd", "h1");
    lab.add_group("kube_control_plane", "h6");
    lab.add_group("all:vars", "etcd_events_cluster_enabled=true");

    lab.scaleup("--yes").exits(0);

    assert!(!lab.runs_etcd("h1"));
    lab.try_on("h6", "ps -wwo args= -C kube-apiserver").says(&arguments("h2"));
    lab.write("event", "{metadata: {name: moved}, involvedObject: {kind: Pod, name: a, namespace: kube-system}}");
    let events = "https://h6:6443/api/v1/namespaces/kube-system/events";
    lab.sh(&format!("{CURL} {events} -H 'Content-Type: application/yaml' --data-binary @event")).exits(0);
    let stored = lab.etcdctl_near("h2", &events_endpoint("h2"), "get /registry/events/ --prefix --keys-only");
    stored.exits(0).says("kube-system/moved");
    lab.scaleup("--dry-run --exit-code").exits(0);
}
