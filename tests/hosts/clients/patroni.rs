//! Tests that a real Patroni keeps PostgreSQL taking inserts while scaleup changes its etcd.

use crate::support::*;

const ROOT: &str = "--user root:root-secret";
const USERS: &str =
    "etcd_root_password: root-secret\netcd_users: {patroni: {password: 'pg secret: #1', prefixes: [/service/]}}\n";

fn plain(host: &str) -> String {
    format!("http://{}:2379", ip(host))
}

fn list(lab: &Lab, members: &str, leaving_members: &str, clients: &str) {
    lab.list_as_root(members);
    lab.add_group("old_etcd", leaving_members);
    lab.add_group("etcd_clients", clients);
}

/// Deletes the key of the Patroni on `host` through the member on `through`, and waits until that Patroni writes it
/// again.
fn assert_writes_to_etcd(lab: &Lab, host: &str, through: &str, login: &str) {
    lab.etcdctl(through, &format!("{login} del /service/lab/members/{host}")).exits(0);
    let member_key = || lab.etcdctl(through, &format!("{login} get /service/lab/members/{host}")).stdout;
    eventually("Patroni writes its key again", || !member_key().is_empty());
}

#[test]
fn debians_localhost_etcd_grows_to_three_under_patroni() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    let store = "etcd3:\n  host: localhost:2379  # the store\n";
    lab.start_patroni("h1", Patroni::Debians, store);
    let inserter = lab.keep_inserting("h1");

    list(&lab, "h1, h2, h3", "", "");
    let state = || (lab.processes("h1"), lab.disks("h2 h3"));
    let before = state();
    lab.scaleup("--yes")
        .exits(3)
        .says("h1: advertising TLS is blocked, because it may lock out patroni")
        .says("[etcd_clients]");
    assert_eq!(state(), before);

    list(&lab, "h1, h2, h3", "", "h1");
    lab.scaleup("--dry-run --diff")
        .exits(0)
        .says("+  cacert: /etc/etcd-clients/patroni/ca.crt")
        .never_says("password: lab");
    lab.scaleup("--yes").exits(0).says("Patroni is paused").says("✓ repoint");

    lab.fetch_client_cert();
    lab.assert_voters("h1=h1 h2 h3");
    inserter.assert_undisturbed();
    let files =
        "  cacert: @/ca.crt\n  cert: @/client.crt\n  key: @/client.key\n".replace('@', "/etc/etcd-clients/patroni");
    assert_eq!(
        lab.file_on("h1", PATRONI_CONFIG),
        patroni_config("h1", &store.replace("  host:", &(files + "  host:")))
    );
    lab.scaleup("--dry-run --exit-code").exits(0);
    lab.scaleup("status").exits(0).says("reached");

    // Patroni must work with only the new members up. For that it needs their URLs, their CA and its own certificate.
    lab.make_leader("h2");
    lab.stop_etcd("h1");
    assert_writes_to_etcd(&lab, "h1", "h2", "");
    inserter.assert_undisturbed();
}

#[test]
fn debians_localhost_etcd_gets_tls_alone_under_patroni_and_then_grows() {
    let lab = Lab::boot("h1 h2");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.start_patroni("h1", Patroni::Debians, "etcd3:\n  host: localhost:2379\n");
    let inserter = lab.keep_inserting("h1");
    list(&lab, "h1", "", "h1");
    lab.add_group("all:vars", "etcd_tls=true");

    lab.scaleup("--yes").exits(0);

    inserter.assert_undisturbed();
    for port in [2379, 2380] {
        lab.on(
            "h1",
            &format!(
                "! curl -fsm 2 http://127.0.0.1:{port}/version && ! curl -fskm 2 https://127.0.0.1:{port}/version"
            ),
        );
        assert_eq!(lab.on("h1", &format!("ss -Hltn sport = {port} | awk '{{print $4}}'")), format!("127.0.0.1:{port}"));
    }
    lab.scaleup("--dry-run --exit-code").exits(0);

    list(&lab, "h1, h2", "", "h1");
    lab.scaleup("--yes").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters("h1=h1 h2");
    assert_writes_to_etcd(&lab, "h1", "h2", "");
    inserter.assert_undisturbed();
}

/// Starts a plaintext cluster of three, and a Patroni on h1 and on h2 that uses it. The inventory asks for TLS.
fn two_patronis_in_plain_text(patroni: Patroni) -> Lab {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    list(&lab, "h1, h2, h3", "", "");
    lab.scaleup(&format!("--yes -e etcd_tls=false -e etcd_version={ETCD}")).exits(0);
    let hosts = ["h1", "h2", "h3"].map(|host| format!("{}:2379", ip(host))).join(",");
    for host in ["h1", "h2"] {
        lab.start_patroni(host, patroni, &format!("etcd3:\n  hosts: {hosts}\n"));
    }
    list(&lab, "h1, h2, h3", "", "h1, h2");
    lab.add_group("all:vars", "etcd_tls=true");
    lab
}

#[test]
fn patroni_lives_through_tls_with_the_plaintext_ports_left_open_and_closed_later() {
    let lab = two_patronis_in_plain_text(Patroni::Current);
    let inserter = lab.keep_inserting("h1 h2");

    lab.scaleup("--yes --skip close-plaintext").exits(0);

    lab.fetch_client_cert();
    lab.sh(&format!("curl -fsm 2 {}/version", plain("h3"))).exits(0);
    inserter.assert_undisturbed();
    inserter.await_discovery();

    lab.scaleup("--yes").exits(0);
    lab.sh(&format!("! curl -fsm 2 {}/version", plain("h3"))).exits(0);
    ["h1", "h2"].into_iter().for_each(|host| assert_writes_to_etcd(&lab, host, "h3", ""));
    inserter.assert_undisturbed();
}

/// From Patroni 4.1, `/readiness` fails on a replica that is not streaming. That failure has nothing to do with etcd.
#[test]
fn a_replica_that_is_not_streaming_is_updated_like_any_other() {
    let lab = two_patronis_in_plain_text(Patroni::Current);
    let inserter = lab.keep_inserting("h1");
    let replication =
        |action: &str| lab.on("h2", &format!("iptables {action} OUTPUT -p tcp -d {} --dport 5432 -j REJECT", ip("h1")));
    let is_ready = || lab.sh("curl -fs http://h2:8008/readiness").succeeded();
    let started = || lab.sql("h2", "select pg_postmaster_start_time(), pg_is_in_recovery()").exits(0).stdout;
    let replica = started();
    replication("-A");
    lab.sql("h2", "select pg_terminate_backend(pid) from pg_stat_wal_receiver").exits(0);
    eventually("the replica is not ready", || !is_ready());

    lab.scaleup("--yes").exits(0);

    assert!(!is_ready());
    lab.fetch_client_cert();
    assert_writes_to_etcd(&lab, "h2", "h3", "");
    assert_eq!(started(), replica);
    inserter.assert_undisturbed();
    replication("-D");
    eventually("the replica streams again", is_ready);
}

/// The test covers conversion and growth, a dead host, TLS, authentication, a new CA, and an upgrade to 3.6.
fn lives_through_every_job(patroni: Patroni, awaits_discovery: bool) {
    needs_etcd!(LAST_3_5);
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm");
    // Each Patroni starts with an etcd of about its own age.
    lab.install("h1", Rpm, if patroni == Patroni::Debians { V3_4 } else { V3_5 });
    let urls =
        format!("ETCD_LISTEN_CLIENT_URLS={0},http://127.0.0.1:2379\nETCD_ADVERTISE_CLIENT_URLS={0}", plain("h1"));
    lab.on("h1", &format!("echo '{urls}' >>/etc/etcd/etcd.conf; systemctl enable -q --now etcd"));
    lab.await_serving("h1", &plain("h1"));
    lab.start_patroni("h1", patroni, &format!("etcd3:\n  url: {}\n", plain("h1")));
    lab.put("h2", "/etc/patroni_env.conf", &format!("PATRONI_ETCD3_HOST={}\n", ip("h1")));
    lab.start_patroni("h2", patroni, "");
    let inserter = lab.keep_inserting("h1 h2");
    let run = |arguments: &str| {
        let ran =
            lab.scaleup(&format!("--yes {arguments}")).exits(0).never_says("secret").never_says("can't be paused");
        inserter.assert_undisturbed();
        if awaits_discovery {
            inserter.await_discovery();
        }
        ran
    };

    list(&lab, "h1, h2, h3", "", "h1, h2");
    run("-e etcd_tls=false").says("convert");

    lab.cut_power("h3");
    list(&lab, "h1, h2, h4", "h3", "h1, h2");
    let processes = lab.patroni_processes("h1 h2");
    run("");
    assert_eq!(lab.patroni_processes("h1 h2"), processes);
    lab.try_on("h2", "cat /etc/patroni_env.conf").says("PATRONI_ETCD3_HOSTS=").says(&ip("h4")).never_says(&ip("h3"));

    list(&lab, "h1, h2, h4", "", "h1, h2");
    lab.add_group("all:vars", "etcd_tls=true");
    run("");
    lab.fetch_client_cert();
    lab.on_each("h1 h2 h4", "! curl -fsm 2 http://127.0.0.1:2379/version");

    lab.write("group_vars/all.yml", USERS);
    run("-e etcd_auth=true --diff");
    lab.etcdctl("h1", "get /service/lab/leader").exits(1);
    lab.etcdctl("h1", &format!("{ROOT} get /service/lab/leader --print-value-only")).says("h1");
    assert_eq!(lab.on("h1", &format!("stat -c '%U %G %a' {PATRONI_CONFIG}")), "root postgres 640");

    let processes = lab.patroni_processes("h1 h2");
    run("rotate-certs --ca");
    run("rotate-certs --drop-old-ca");
    assert_eq!(lab.patroni_processes("h1 h2"), processes);
    lab.sh("rm pki/*").exits(0);
    lab.fetch_client_cert();

    if patroni == Patroni::Debians {
        let processes = lab.processes("h1 h2 h4");
        lab.scaleup(&format!("--yes -e etcd_version={LAST_3_5}"))
            .exits(3)
            .says("doesn't support a rolling upgrade to 3.5 with its own authentication on")
            .says("etcd_auth=false");
        assert_eq!(lab.processes("h1 h2 h4"), processes);
        lab.add_group("all:vars", "etcd_auth=false");
    }
    run(&format!("-e etcd_version={LAST_3_5}"));
    run(&format!("-e etcd_version={V3_6}"));
    lab.etcdctl("h4", &format!("{ROOT} endpoint status")).says(V3_6);
    // Patroni's config must still let it reach etcd after a restart.
    lab.on("h2", "systemctl restart patroni");
    eventually("the replica is back", || lab.sh("curl -fs http://h2:8008/replica").succeeded());
    lab.scaleup("status").exits(0);
}

#[test]
fn debians_patroni_lives_through_every_job() {
    lives_through_every_job(Patroni::Debians, false);
}

#[test]
fn the_current_patroni_lives_through_every_job() {
    lives_through_every_job(Patroni::Current, false);
}

#[test]
#[ignore = "make soak"]
fn debians_patroni_is_watched_after_every_job_until_it_has_asked_for_the_members() {
    lives_through_every_job(Patroni::Debians, true);
}

#[test]
#[ignore = "make soak"]
fn the_current_patroni_is_watched_after_every_job_until_it_has_asked_for_the_members() {
    lives_through_every_job(Patroni::Current, true);
}

const CREDENTIALS: [&str; 3] = ["/etc/store/ca.crt", "/etc/store/client.crt", "/etc/store/client.key"];

fn store_with_tls(members: &str, more: &str) -> String {
    let (hosts, [ca, certificate, key]) = (Lab::endpoints(members).join(",").replace("https://", ""), CREDENTIALS);
    format!(
        "etcd3:\n  hosts: {hosts}  # the store\n  protocol: https\n  cacert: {ca}\n  cert: {certificate}\n  key: {key}\n{more}"
    )
}

#[test]
fn patroni_follows_to_all_new_members_and_another_order_is_no_reason_to_touch_it() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    for (host, more) in [("h2", ""), ("h3", "  use_proxies: true\n")] {
        lab.give_credentials(host, CREDENTIALS);
        lab.start_patroni(host, Patroni::Debians, &store_with_tls("h1", more));
    }
    let inserter = lab.keep_inserting("h2 h3");
    list(&lab, "h2, h3", "h1", "h2, h3");

    lab.scaleup("--yes").exits(0);

    lab.assert_voters("h2 h3");
    inserter.assert_undisturbed();
    assert_eq!(lab.file_on("h2", PATRONI_CONFIG), patroni_config("h2", &store_with_tls("h2 h3", "")));
    lab.put("h2", PATRONI_CONFIG, &patroni_config("h2", &store_with_tls("h3 h2", "")));
    lab.scaleup("--dry-run --exit-code").exits(0);
}

#[test]
fn a_pause_outlasts_a_kill_and_the_operators_own_is_left_alone() {
    let lab = Lab::for_rolls("h1", ETCD, "");
    lab.give_credentials("h1", CREDENTIALS);
    lab.start_patroni("h1", Patroni::Current, &store_with_tls("h1", ""));
    let inserter = lab.keep_inserting("h1");
    lab.add_group("etcd_clients", "h1");

    lab.kill_before("roll.yml", "Restart etcd", "restart");
    assert_eq!(lab.patronis_status("h1")["pause"], true);
    lab.scaleup("status").says("Patroni was paused by a run");
    lab.scaleup("--yes").exits(0);
    inserter.assert_undisturbed();

    // The sole member stays down for longer than Patroni would keep its leader without etcd.
    lab.put("h1", "/etc/systemd/system/etcd.service.d/slow.conf", "[Service]\nExecStartPre=/bin/sleep 25\n");
    lab.on("h1", "systemctl daemon-reload");
    lab.scaleup("restart --yes").exits(0);
    inserter.assert_undisturbed();
    lab.on("h1", "rm /etc/systemd/system/etcd.service.d/slow.conf; systemctl daemon-reload");

    lab.sh(r#"curl -fs -u ops:rest -X PATCH -d '{"pause": true}' http://h1:8008/config"#).exits(0);
    lab.scaleup("restart --yes").exits(0);
    assert_eq!(lab.patronis_status("h1")["pause"], true);
}

#[test]
fn a_certificate_with_a_common_name_is_replaced_before_authentication_and_a_new_password_follows() {
    let lab = Lab::for_rolls("h1", ETCD, "");
    lab.give_credentials("h1", CREDENTIALS);
    lab.start_patroni("h1", Patroni::Current, &store_with_tls("h1", ""));
    lab.on("h1", "chown postgres /etc/store/*");
    let (inserter, mut processes) = (lab.keep_inserting("h1"), Vec::new());
    lab.add_group("etcd_clients", "h1");
    lab.add_group("all:vars", "etcd_auth=true");
    lab.assert_refused("h1", "-e etcd_root_password=root-secret").says("prefixes: [/service/lab/]}` to etcd_users");

    for users in [USERS.to_owned(), USERS.replace("#1", "#2")] {
        lab.write("group_vars/all.yml", &users);
        lab.scaleup("--yes -vvv --diff").exits(0).never_says("secret");
        assert_writes_to_etcd(&lab, "h1", "h1", ROOT);
        inserter.assert_undisturbed();
        lab.scaleup("--dry-run --exit-code").exits(0);
        processes.push(lab.patroni_processes("h1"));
    }
    lab.try_on("h1", "openssl x509 -noout -subject -in /etc/store/client.crt").never_says("CN");
    assert_eq!(processes[0], processes[1], "a new password takes only a reload");

    lab.write("group_vars/all.yml", USERS);
    lab.scaleup("status").says("its password for patroni is not the one in etcd_users");
    lab.scaleup("--yes --skip clients").exits(3).says("it must get its new password");
    lab.scaleup("--dry-run -e etcd_root_password=other").says("is not root's password");
    lab.write("group_vars/all.yml", &USERS.replace("/service/", "/other/"));
    lab.scaleup("--yes").exits(3).says("has no access to this client's keys");
    inserter.assert_undisturbed();

    lab.write("group_vars/all.yml", &USERS.replace("#1", "#2"));
    lab.on(
        "h1",
        "iptables -A OUTPUT -p tcp --dport 2379 -m owner --uid-owner postgres -j REJECT --reject-with tcp-reset",
    );
    let warning = "patroni doesn't reach etcd now";
    eventually("a run says that Patroni is cut off", || lab.scaleup("--dry-run").stderr.contains(warning));
}

#[test]
fn a_patroni_that_shares_its_members_certificate_gets_its_own_though_its_command_only_reloads() {
    let lab = Lab::for_rolls("h1", ETCD, "");
    let paths = lab.on("h1", r#". /etc/etcd/etcd.conf; echo "$ETCD_TRUSTED_CA_FILE $ETCD_CERT_FILE $ETCD_KEY_FILE""#);
    lab.on("h1", &format!("chmod a+r {paths}; chmod a+x $(dirname {paths})"));
    let store = CREDENTIALS.iter().zip(paths.split(' '));
    lab.start_patroni("h1", Patroni::Current, &store.fold(store_with_tls("h1", ""), |text, (a, b)| text.replace(a, b)));
    let (inserter, files) = (lab.keep_inserting("h1"), lab.on("h1", &format!("cksum {paths}")));
    lab.add_group("etcd_clients", "h1 etcd_client_reload_command='systemctl kill --kill-who=main -s HUP patroni'");
    lab.write("group_vars/all.yml", USERS);

    lab.scaleup("--yes -e etcd_auth=true").exits(0);

    assert_eq!(lab.on("h1", &format!("cksum {paths}")), files);
    assert_writes_to_etcd(&lab, "h1", "h1", ROOT);
    inserter.assert_undisturbed();
}

#[test]
fn a_patroni_that_cant_be_asked_is_resumed_after_a_kill_and_is_stopped_for_its_tls_settings() {
    let lab = Lab::boot("h1 h2");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.start_patroni("h1", Patroni::Debians, "etcd3: {host: 'localhost:2379'}\n");
    let inserter = lab.keep_inserting("h1");
    // Patroni's config now gives its REST API a port on which another program answers.
    let ports =
        |from: &str, to: &str| lab.on("h1", &format!("sed -i \"s/listen: '{from}'/listen: '{to}'/\" {PATRONI_CONFIG}"));
    let (own, other) = (format!("{}:8008", ip("h1")), "127.0.0.1:2379");
    ports(&own, other);
    list(&lab, "h1", "", "h1");

    lab.kill_before("roll.yml", "Restart etcd", "restart");
    assert_eq!(lab.patronis_status("h1")["pause"], true);
    lab.scaleup("status").says("Patroni was paused by a run");
    lab.scaleup("--yes").exits(0);
    eventually("Patroni has resumed", || lab.patronis_status("h1")["pause"].is_null());

    list(&lab, "h1, h2", "", "h1");
    lab.scaleup("--yes").exits(3).says("run `patronictl pause` and stop Patroni");
    let patronictl = format!("patronictl -c {PATRONI_CONFIG}");
    lab.on("h1", &format!("{patronictl} pause --wait; systemctl stop patroni"));
    lab.scaleup("--yes").exits(0);
    ports(other, &own);
    lab.on("h1", "systemctl start patroni");
    eventually("Patroni leads again", || lab.sh("curl -fs http://h1:8008/leader").succeeded());
    lab.on("h1", &format!("{patronictl} resume --wait"));
    inserter.assert_undisturbed();
}

#[test]
fn a_patroni_on_the_v2_api_is_paused_too() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.install("h1", Rpm, V3_4);
    lab.on("h1", "echo ETCD_ENABLE_V2=true >>/etc/etcd/etcd.conf; systemctl enable -q --now etcd");
    lab.await_serving("h1", PLAIN_LOCALHOST);
    lab.start_patroni("h1", Patroni::Debians, "etcd: {host: 'localhost:2379'}\n");
    let inserter = lab.keep_inserting("h1");
    list(&lab, "h1, h2", "", "h1");

    lab.scaleup("--yes").exits(0).never_says("can't be paused");

    inserter.assert_undisturbed();
    lab.on("h1", "journalctl -q -u patroni | grep PAUSE");
}

#[test]
fn an_instance_of_debians_template_unit_and_a_folder_of_files_are_managed_too() {
    let lab = Lab::for_rolls("h1", V3_4, "");
    lab.power_on("h2:rpm h3:rpm");
    ["h2", "h3"].into_iter().for_each(|host| lab.give_credentials(host, CREDENTIALS));
    let (instance, store) = ("/etc/patroni/15-lab.yml", "/etc/patroni/conf.d/20-store.yml");
    lab.put("h2", instance, &patroni_config("h2", &store_with_tls("h1", "")));
    lab.start_patroni_unit("h2", "patroni@15-lab");
    lab.put("h3", "/etc/patroni/conf.d/10-main.yml", &patroni_config("h3", ""));
    lab.put("h3", store, &store_with_tls("h1", ""));
    let unit = "[Service]\nUser=postgres\nExecStart=/usr/bin/patroni /etc/patroni/conf.d\nKillMode=process\n\
                [Install]\nWantedBy=multi-user.target\n";
    lab.put("h3", "/etc/systemd/system/database.service", unit);
    lab.start_patroni_unit("h3", "database");
    let inserter = lab.keep_inserting("h2 h3");
    list(&lab, "h1, h2, h3", "", "h2, h3");
    lab.write("group_vars/all.yml", USERS);

    lab.scaleup("--yes -e etcd_auth=true").exits(0);

    for (host, file) in [("h2", instance), ("h3", store)] {
        lab.try_on(host, &format!("cat {file}")).says(&format!("{}:2379", ip("h3"))).says("pg secret");
        assert_writes_to_etcd(&lab, host, "h1", ROOT);
    }
    inserter.assert_undisturbed();
}

#[test]
fn authentication_is_refused_where_debians_patroni_cant_read_the_errors_of_debians_3_5() {
    let lab = Lab::for_rolls("h1", V3_5, "");
    lab.give_credentials("h1", CREDENTIALS);
    lab.start_patroni("h1", Patroni::Debians, &store_with_tls("h1", ""));
    let processes = lab.patroni_processes("h1");
    lab.add_group("etcd_clients", "h1");
    lab.write("group_vars/all.yml", USERS);

    lab.scaleup("--yes -e etcd_auth=true").exits(3).says("Patroni 3.0.2 can't log in reliably to etcd 3.5.16");

    lab.etcdctl("h1", "auth status").says("Status: false");
    assert_eq!(lab.patroni_processes("h1"), processes);
}

#[test]
fn an_upgrade_that_tightens_logins_is_refused_under_debians_patroni() {
    needs_etcd!(LAST_3_5);
    let lab = Lab::boot("h1:rpm");
    lab.seed_out_of_the_box("h1", Rpm, V3_5);
    lab.on("h1", "etcdctl user add root:root-secret; etcdctl user grant-role root root; etcdctl auth enable");
    lab.start_patroni(
        "h1",
        Patroni::Debians,
        "etcd3: {host: 'localhost:2379', username: root, password: root-secret}\n",
    );
    list(&lab, "h1", "", "h1");
    let (upgrade, processes) =
        (format!("-e etcd_root_password=root-secret -e etcd_version={LAST_3_5}"), lab.processes("h1"));

    lab.scaleup(&format!("--yes {upgrade}")).exits(3).says(&format!("3.0.2 can't log in reliably to etcd {LAST_3_5}"));

    assert_eq!(lab.processes("h1"), processes);
    lab.scaleup(&format!("--dry-run {upgrade} -e etcd_auth=false")).exits(0);
}
