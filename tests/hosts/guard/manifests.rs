//! Tests the output of `guard --manifests` on a real Kubernetes control plane with real kubelets.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const METRICS: &str = "ETCD_LISTEN_METRICS_URLS=http://127.0.0.1:2381";
/// This CNI config gives each pod its own network, from which it can't reach the node's loopback address.
const POD_NETWORK: &str = r#"{"cniVersion":"0.4.0","name":"pods","plugins":[{"type":"ptp","ipam":{"type":"host-local","subnet":"10.78.0.0/24"}}]}"#;
const KUBECONFIG: &str = "{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
  clusters: [{name: a, cluster: {server: 'https://h1:6443', insecure-skip-tls-verify: true}}], users: [{name: a, user: {token: lab}}]}";

/// Starts an API server on h1, which stores its objects in h1's member.
fn start_api_server(lab: &Lab) {
    lab.put("h1", "/root/accounts.key", &lab.read("pki/ca.key"));
    lab.on(
        "h1",
        &format!(
            "echo lab,admin,1,system:masters >/root/tokens
             systemd-run -q -u etcd-client /lab/kubernetes/kube-apiserver --advertise-address {} --cert-dir /root/api \
               --etcd-servers {} --etcd-cafile /etc/etcd/ca.crt --etcd-certfile /etc/etcd/peer.crt --etcd-keyfile /etc/etcd/peer.key \
               --token-auth-file /root/tokens --service-account-issuer https://example.com --service-cluster-ip-range 10.79.0.0/24 \
               --service-account-key-file /root/accounts.key --service-account-signing-key-file /root/accounts.key \
               --disable-admission-plugins ServiceAccount",
            ip("h1"),
            Lab::endpoint("h1")
        ),
    );
    eventually("the API server is ready", || curl(lab, "/readyz").succeeded());
}

/// Starts a kubelet on each of `hosts`, and a scheduler and a controller manager on h1.
fn start_nodes(lab: &Lab, hosts: &str) {
    for host in hosts.split(' ') {
        lab.put(host, "/etc/cni/net.d/10-pods.conflist", POD_NETWORK);
        lab.put(host, "/root/kubeconfig", KUBECONFIG);
    }
    lab.on_each(hosts, "rm -f /etc/cni/net.d/*podman*; mkdir -p /opt/cni; ln -s /usr/lib/cni /opt/cni/bin");
    lab.start_kubelet(hosts, &format!("{MANIFESTS} {ETCD}"));
    lab.on_each(
        hosts,
        "sed -i 's|--config |--kubeconfig /root/kubeconfig &|' /etc/systemd/system/kubelet.service
         systemctl daemon-reload; systemctl restart kubelet",
    );
    let common = "--kubeconfig /root/kubeconfig --leader-elect=false --secure-port 0";
    lab.on(
        "h1",
        &format!(
            "systemd-run -q /lab/kubernetes/kube-scheduler {common}
             systemd-run -q /lab/kubernetes/kube-controller-manager {common} \
               --controllers deployment-controller,replicaset-controller,disruption-controller,node-lifecycle-controller"
        ),
    );
}

/// Returns, for each node, the name of the pod there and whether it is ready.
fn pods(lab: &Lab) -> BTreeMap<String, (String, bool)> {
    let placed = |pod: &Value| {
        let is_ready =
            pod["status"]["containerStatuses"][0]["ready"] == true && pod["metadata"]["deletionTimestamp"].is_null();
        Some((pod["spec"]["nodeName"].as_str()?.to_owned(), (pod["metadata"]["name"].as_str()?.to_owned(), is_ready)))
    };
    get(lab, PODS)["items"].as_array().unwrap().iter().filter_map(placed).collect()
}

fn curl(lab: &Lab, rest: &str) -> CommandOutput {
    lab.sh(&format!("curl -sSk --fail-with-body -m 20 -H 'Authorization: Bearer lab' https://h1:6443{rest}"))
}

fn get(lab: &Lab, path: &str) -> Value {
    serde_json::from_str(&curl(lab, path).exits(0).stdout).unwrap()
}

/// Creates an object through the API server. Validation is strict, so an unknown field is an error.
fn create(lab: &Lab, path: &str, yaml: &str) -> Value {
    lab.write("object", yaml);
    get(lab, &format!("{path}?fieldValidation=Strict -H 'Content-Type: application/yaml' --data-binary @object"))
}

#[test]
fn pods_land_on_the_voters_nodes_and_an_eviction_that_would_cost_quorum_is_refused() {
    needs_kubelet!();
    let lab = Lab::for_guards("h1 h2 h3", ETCD, METRICS);
    let (with, without) = (METRICS.split('=').next().unwrap(), "UNUSED");
    let restart_with = |from: &str, to: &str| {
        lab.on("h3", &format!("sed -i s/{from}/{to}/ /etc/etcd/etcd.conf; systemctl restart etcd"));
    };
    restart_with(with, without);
    lab.guard("--manifests").exits(3).says("h3: this member has no metrics listener").says("listen-metrics-urls");
    restart_with(without, with);
    lab.write("templates/etcd-guard.yaml.j2", "{{ guard.quorum }} of {{ guard.nodes | join(' ') }}");
    assert_eq!(lab.guard("--manifests --templates templates").exits(0).stdout, "2 of h1 h2 h3\n");

    let printed = lab.guard("--manifests -e etcd_guard_image=registry.example.com/pause:1").exits(0).stdout;
    let (deployment, budget) = printed.split_once("\n---\n").unwrap();
    start_api_server(&lab);
    let deployment = create(&lab, "/apis/apps/v1/namespaces/kube-system/deployments", deployment);
    let budget = create(&lab, "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets", budget);
    let template = &deployment["spec"]["template"];
    assert_eq!((&deployment["spec"]["replicas"], &budget["spec"]["minAvailable"]), (&3.into(), &2.into()));
    assert_eq!(budget["spec"]["selector"]["matchLabels"], template["metadata"]["labels"]);
    assert!(template["spec"]["volumes"].is_null() && template["spec"]["hostNetwork"].is_null());

    // h4 is a node too, but has no member.
    lab.power_on("h4");
    start_nodes(&lab, "h1 h2 h3 h4");
    let await_ready = |nodes: &[&str]| {
        eventually(&format!("the pods on {nodes:?} are ready"), || {
            pods(&lab).values().filter(|pod| pod.1).count() == nodes.len()
                && nodes.iter().all(|node| pods(&lab).get(*node).is_some_and(|pod| pod.1))
        });
        let budget = || get(&lab, "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets/etcd-guard");
        eventually("the budget has counted them", || budget()["status"]["currentHealthy"] == nodes.len());
    };
    let evict = |node: &str| {
        let name = pods(&lab)[node].0.clone();
        lab.write(
            "eviction",
            &json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } }).to_string(),
        );
        curl(&lab, &format!("{PODS}/{name}/eviction -H 'Content-Type: application/json' --data-binary @eviction"))
    };
    await_ready(&["h1", "h2", "h3"]);

    // h2's member keeps running, but is cut off from the others. Quorum then depends on h3's member.
    lab.make_leader("h1");
    let cut_off = [drop_packets("h2", "tcp dport 2380"), drop_packets("h2", "tcp sport 2380")].join("\n");
    lab.in_background(&cut_off).end().exits(0);
    await_ready(&["h1", "h3"]);
    evict("h3").says("would violate the pod's disruption budget");
    lab.on("h2", "nft flush ruleset");
    await_ready(&["h1", "h2", "h3"]);

    // One node may be drained. Its pod can't move to another node, so a second drain has to wait.
    let kubectl = "/lab/kubernetes/kubectl --kubeconfig /root/kubeconfig";
    lab.on("h1", &format!("{kubectl} drain h3 --timeout 60s"));
    await_ready(&["h1", "h2"]);
    lab.try_on("h1", &format!("{kubectl} drain h2 --timeout 3s"))
        .exits(1)
        .says("would violate the pod's disruption budget");
    assert!(!pods(&lab).contains_key("h4"));
    lab.on("h1", &format!("{kubectl} uncordon h2 h3"));
    await_ready(&["h1", "h2", "h3"]);
    assert_eq!(lab.on("h2", "curl -s -o /dev/null -w '%{http_code}' -d '{}' http://127.0.0.1:2381/v3/kv/range"), "404");
}

#[test]
fn a_created_cluster_gets_its_listener_as_the_refusal_says() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    let setting = "etcd_settings={'listen-metrics-urls': 'http://127.0.0.1:2381'}";
    lab.inventory("h1, h2, h3", "");
    lab.add_group("early", "h1, h2");
    lab.add_group("early:vars", setting);
    lab.scaleup("--yes").exits(0);
    lab.guard("--manifests").exits(3).says("h3: this member has no metrics listener").says(setting).never_says("h1: ");

    lab.add_group("etcd:vars", setting);
    lab.scaleup("--yes").exits(0).says("+ listen-metrics-urls=");
    lab.guard("--manifests").exits(0).says("port: 2381");
    lab.on_each("h1 h2 h3", "curl -sSf http://127.0.0.1:2381/health");
}
