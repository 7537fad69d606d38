//! Tests that kubeadm's own phases still work after scaleup has changed its etcd.

use crate::support::*;

const KUBECTL: &str = "/lab/kubernetes/kubectl --kubeconfig /etc/kubernetes/admin.conf";
const API_SERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const PKI: &str = "/etc/kubernetes/pki/external";

fn stacked_master(machines: &str) -> Lab {
    let lab = Lab::boot(machines);
    lab.start_kubeadm_control_plane();
    lab.on("h1", &format!("{KUBECTL} create configmap first --from-literal written='at the start'"));
    lab
}

/// Has kubeadm write the manifests from its stored configuration, as it does on a host that joins the control plane.
/// Returns the API server's `--etcd-servers` flag.
fn regenerate_api_server(lab: &Lab) -> String {
    let join = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\ndiscovery: {{file: {{kubeConfigPath: /etc/kubernetes/admin.conf}}}}\n\
         controlPlane: {{localAPIEndpoint: {{advertiseAddress: {}}}}}\n",
        ip("h1")
    );
    lab.put("h1", "/root/join.yml", &join);
    lab.on("h1", &format!("{KUBEADM} join phase control-plane-prepare control-plane --config /root/join.yml"));
    lab.on("h1", &format!("cd {MANIFESTS}; rm kube-scheduler.yaml kube-controller-manager.yaml"));
    lab.on("h1", &format!("grep -o -e '--etcd-servers=.*' {API_SERVER}"))
}

#[test]
fn a_stacked_etcd_keeps_its_settings_becomes_external_and_changes_its_members() {
    needs_kubelet!();
    let lab = stacked_master("h1 h2:rpm h3:rpm h4:rpm");
    let list = |members: &str, leaving_members: &str| {
        lab.list_as_root(members);
        lab.add_group("old_etcd", leaving_members);
        lab.add_group("kube_control_plane", "h1");
    };

    list("h1", "");
    let mirrored = format!("mirror.example.com/etcd:v{ETCD}");
    lab.on("h1", &format!("ctr --namespace k8s.io images tag registry.example.com/etcd:v{ETCD} {mirrored}"));
    lab.scaleup(&format!("--yes -e etcd_image={mirrored} -e '{{etcd_settings: {{quota-backend-bytes: 3000000000}}}}'"))
        .exits(0)
        .says("extraArgs");
    let stored =
        format!("{KUBECTL} -n kube-system get configmap kubeadm-config -o jsonpath='{{.data.ClusterConfiguration}}'");
    lab.on("h1", &format!("{stored} >/root/stored.yml; cp {MANIFESTS}/etcd.yaml /root/; mkdir /root/dry"));
    let dry_run = format!(
        "KUBEADM_INIT_DRYRUN_DIR=/root/dry {KUBEADM} init phase etcd local --dry-run --config /root/stored.yml"
    );
    let address = format!(
        "printf -- '---\\napiVersion: kubeadm.k8s.io/v1beta4\\nkind: InitConfiguration\\nlocalAPIEndpoint: {{advertiseAddress: {}}}\\n'",
        ip("h1")
    );
    lab.try_on("h1", &format!("{address} >>/root/stored.yml; {dry_run}; cat /root/dry/etcd.yaml"))
        .exits(0)
        .says("--quota-backend-bytes=3000000000")
        .says(&format!("image: {mirrored}"));

    list("h2 etcd_runtime=package, h3 etcd_runtime=package", "h1");
    lab.assert_refused("h1", "").says("etcd_client_list_all=true");
    lab.scaleup("--yes -e etcd_client_list_all=true").exits(0).says("etcd is external from now on");
    lab.assert_voters("h2 h3");
    assert_eq!(regenerate_api_server(&lab), format!("--etcd-servers={}", Lab::endpoints("h2 h3").join(",")));
    lab.await_api_server();
    lab.on("h1", &format!("{KUBEADM} certs renew all"));

    list("h3, h4", "h2");
    lab.scaleup("--yes").exits(0).says("the kubeadm-config ConfigMap").says("✓ kubeadm");
    lab.scaleup("--dry-run --exit-code").exits(0);
    assert_eq!(regenerate_api_server(&lab), format!("--etcd-servers={}", Lab::endpoints("h3 h4").join(",")));
    let read = format!("{KUBECTL} get configmap first -o yaml");
    eventually("the API server has its objects", || lab.try_on("h1", &read).stdout.contains("at the start"));
}

#[test]
fn the_stored_configuration_follows_both_of_kubesprays_clusters() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_with(&KUBESPRAY_HOST, "h2", ETCD);
    lab.seed_kubespray_events("h2");
    lab.start_kubelet("h1", &format!("{MANIFESTS} {ETCD},kube-apiserver"));
    lab.give_credentials(
        "h1",
        ["ca.crt", "client.crt", "client.key"].map(|name| format!("{PKI}/{name}")).each_ref().map(String::as_str),
    );
    let configuration = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {{advertiseAddress: {}}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n\
         etcd: {{external: {{endpoints: ['{}'], caFile: {PKI}/ca.crt, certFile: {PKI}/client.crt, keyFile: {PKI}/client.key}}}}\n\
         apiServer: {{extraArgs: [{{name: etcd-servers-overrides, value: '/events#{}'}}]}}\n",
        ip("h1"),
        Lab::endpoint("h2"),
        events_endpoint("h2")
    );
    lab.put("h1", "/root/kubeadm.yml", &configuration);
    lab.start_api_server_with_kubeadm();
    lab.list_as_root("h3 etcd_member_name=etcd3");
    lab.add_group("old_etcd", "h2");
    lab.add_group("kube_control_plane", "h1");
    lab.add_group("all:vars", "etcd_events_cluster_enabled=true");

    lab.scaleup("--yes").exits(0);

    lab.scaleup("--dry-run --exit-code").exits(0);
    assert_eq!(regenerate_api_server(&lab), format!("--etcd-servers={}", Lab::endpoint("h3")));
    lab.on("h1", &format!("grep -e '--etcd-servers-overrides=/events#{}$' {API_SERVER}", events_endpoint("h3")));
    lab.await_api_server();
}

#[test]
fn kubeadm_still_manages_a_stacked_etcd_with_authentication_on() {
    needs_kubelet!();
    let lab = stacked_master("h1");
    lab.list_as_root("h1");
    lab.add_group("kube_control_plane", "h1");

    lab.scaleup("--yes -e etcd_auth=true -e etcd_root_password=root-secret").exits(0);

    lab.on("h1", &format!("{KUBECTL} create configmap second"));
    let files = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";
    let as_kubeadm =
        format!("cd /etc/kubernetes/pki/etcd; /lab/bin/{ETCD}/etcdctl --endpoints https://127.0.0.1:2379 {files}");
    lab.try_on("h1", &format!("{as_kubeadm} auth status")).says("Status: true");
    lab.on("h1", &format!("{as_kubeadm} member add new --learner --peer-urls https://{}:2380", ip("h2")));
}

/// Runs those phases of `kubeadm join --control-plane` that concern etcd, with the files that a new master is given.
fn join_as_master(lab: &Lab, host: &str) -> CommandOutput {
    for name in ["admin.conf", "pki/ca.crt", "pki/ca.key", "pki/etcd/ca.crt", "pki/etcd/ca.key"].into_iter().chain([
        "pki/sa.key",
        "pki/sa.pub",
        "pki/front-proxy-ca.crt",
        "pki/front-proxy-ca.key",
    ]) {
        let path = format!("/etc/kubernetes/{name}");
        lab.put(host, &path, &lab.file_on("h1", &path));
    }
    let join = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\ndiscovery: {{file: {{kubeConfigPath: /etc/kubernetes/admin.conf}}}}\n\
         controlPlane: {{localAPIEndpoint: {{advertiseAddress: {}}}}}\ntimeouts: {{etcdAPICall: 30s, discovery: 30s}}\n\
         skipPhases: [preflight, control-plane-prepare/kubeconfig, control-plane-prepare/control-plane, kubelet-start, \
         kubelet-wait-bootstrap, control-plane-join/mark-control-plane, wait-control-plane]\n",
        ip(host)
    );
    lab.put(host, "/root/join.yml", &join);
    lab.try_on(host, &format!("{KUBEADM} join --config /root/join.yml"))
}

#[test]
fn kubeadm_joins_a_new_master_once_the_dead_ones_member_is_removed() {
    needs_kubelet!();
    let lab = stacked_master("h1 h2 h3 h4");
    lab.start_kubelet("h2 h3 h4", &format!("{MANIFESTS} {ETCD}"));
    // kubeadm finds etcd by the mirror pods, which a kubelet makes only if it has an API server.
    lab.on(
        "h1",
        "sed -i 's|--config|--kubeconfig /etc/kubernetes/admin.conf &|' /etc/systemd/system/kubelet.service
         systemctl daemon-reload; systemctl restart kubelet",
    );
    eventually("etcd has a mirror pod", || {
        lab.try_on("h1", &format!("{KUBECTL} -n kube-system get pod etcd-h1")).succeeded()
    });
    let list = |members: &str, leaving_members: &str| {
        lab.list_as_root(members);
        lab.add_group("old_etcd", leaving_members);
        lab.add_group("kube_control_plane", members);
    };
    list("h1, h2, h3", "");
    lab.scaleup("--yes").exits(0);
    lab.cut_power("h3");
    join_as_master(&lab, "h4").exits(1).says("check-etcd");

    list("h1, h2", "h3");
    lab.scaleup("--yes").exits(0);
    join_as_master(&lab, "h4").exits(0);

    lab.assert_voters("h1 h2 h4");
    list("h1, h2, h4", "");
    lab.scaleup("status").exits(0);
    lab.scaleup("--dry-run --exit-code").exits(0);
}
