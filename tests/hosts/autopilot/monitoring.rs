//! Tests the shipped unit and the metrics, with the real systemd, promtool and Prometheus.

use super::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn prometheus_scrapes_every_cluster_and_alerts_on_what_is_left_to_a_person() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    lab.seed_under_same_ca("h2", Rpm, ETCD, "", ip);
    lab.list_as_root("h1 etcd_cluster_name=shop, h2 etcd_cluster_name=blog");
    set_variables(&lab, "etcd_root_password: hush-hush\n");
    let autopilot = start(&lab, "autopilot", "--yes --listen 127.0.0.1:9379");
    let scrape = "scrape_configs: [{job_name: scaleup, static_configs: [{targets: ['127.0.0.1:9379']}]}]";
    let rules = format!("rule_files: [{ROOT}/docs/prometheus/alerts.yml]");
    lab.write(
        "prometheus.yml",
        &format!("global: {{scrape_interval: 1s, evaluation_interval: 1s}}\n{rules}\n{scrape}\n"),
    );
    let server = "prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:9090";
    let prometheus =
        lab.in_background(&format!("timeout 300 {server} 2>prometheus.log & {}; kill $!", until_file("done")));
    let query =
        |expression: &str| lab.sh(&format!("promtool query instant http://127.0.0.1:9090 '{expression}'")).stdout;

    eventually("both clusters are scraped", || query("count(scaleup_healthy == 1)").contains("=> 2"));
    lab.sh("curl -fs 127.0.0.1:9379/healthz").exits(0).says("ok");
    lab.sh("curl -fs 127.0.0.1:9379/metrics | tee metrics | promtool check metrics; cat metrics")
        .exits(0)
        .never_says("hush");
    lab.scaleup("autopilot --listen 127.0.0.1:9379").exits(2).says("can't listen");
    lab.on("h1", "systemctl disable -q --now etcd");
    lab.stop_etcd("h2");

    eventually("the alert is pending", || query(r#"ALERTS{alertname="ScaleupNeedsPerson"}"#).contains("shop"));
    eventually("the repair is counted", || {
        query(r#"scaleup_autopilot_repairs_total{cluster="blog"}"#).contains("=> 1")
    });
    lab.assert_voters("h2");
    lab.write("done", "");
    prometheus.end();
    autopilot.stop();
}

#[test]
fn the_shipped_unit_repairs_and_backs_up() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.power_on("h2");
    lab.set_up_admin_machine("h2", "h1", "etcd_autopilot_grace=5s");

    lab.on("h2", "systemctl enable -q --now scaleup-autopilot.service");
    let journal = || lab.on("h2", "journalctl -q -o cat -u scaleup-autopilot");
    eventually("the backup is verified", || journal().contains("A scratch etcd on h1 restored it"));
    lab.stop_etcd("h1");
    eventually("the member is started", || journal().contains("Done in"));

    lab.assert_voters("h1");
    lab.on("h2", "systemd-analyze security --threshold 25 scaleup-autopilot.service >/dev/null");
    lab.on("h2", "systemctl stop scaleup-autopilot.service; ! systemctl is-failed scaleup-autopilot.service");
}
