//! Tests the variables `etcd_auth` and `etcd_users`.

use crate::support::*;

const ALL: &str = "h1 h2 h3";

fn describe(lab: &Lab, password: &str, prefixes: &str) {
    let users = format!("{{app: {{password: '{password}', prefixes: {prefixes}}}, billing: {{prefixes: /bills/}}}}");
    lab.write("group_vars/all.yml", &format!("etcd_auth: true\netcd_root_password: hush-root\netcd_users: {users}\n"));
}

fn put_as(lab: &Lab, login: &str, key: &str) -> bool {
    lab.etcdctl("h2", &format!("--user '{login}' put {key} 1")).succeeded()
}

#[test]
fn authentication_comes_on_in_a_live_cluster_and_other_users_are_left_alone() {
    let lab = Lab::for_rolls(ALL, ETCD, "");
    for command in [
        "user add other:own",
        "role add app",
        "role grant-permission app --prefix readwrite /other/",
        "user grant-role other app",
    ] {
        lab.etcdctl("h1", command).exits(0);
    }
    describe(&lab, "hush-1", "[/app/, /old/]");
    let (processes, writer) = (lab.processes(ALL), lab.keep_writing_to(ALL));

    // scaleup creates the users but leaves authentication off, so that the writer could first be given a login.
    lab.scaleup("--yes")
        .exits(1)
        .says("10.77.0.1: turning authentication on is blocked")
        .says("--assume-ready 10.77.0.1");
    lab.etcdctl("h1", "user get app").exits(0);
    writer.stop().assert_kept_on(ALL);
    lab.scaleup("--yes -vvv --output json").exits(0).never_says("hush");

    assert_eq!(lab.processes(ALL), processes);
    lab.etcdctl("h3", "put /app/a 1").exits(1);
    let may = |login: &str| ["/app/a", "/old/a", "/new/a", "/other/a"].map(|key| put_as(&lab, login, key));
    assert_eq!((may("app:hush-1"), may("root:hush-root")), ([true, true, false, false], [true; 4]));
    lab.scaleup("client-cert billing --dest-dir issued").exits(0);
    let by_certificate = format!(
        "etcdctl --endpoints {} --cacert pki/ca.crt --cert issued/billing.crt --key issued/billing.key",
        Lab::endpoint("h1")
    );
    lab.sh(&format!("{by_certificate} put /bills/a 1 && ! {by_certificate} put /app/a 1")).exits(0);
    lab.scaleup("--dry-run --exit-code").exits(0);

    describe(&lab, "hush-2", "[/app/, /new/]");
    lab.scaleup("--yes").exits(0).says("LOSES /old/").never_says("hush");
    assert_eq!((may("app:hush-1"), may("app:hush-2")), ([false; 4], [true, false, true, false]));
    assert_eq!(may("other:own"), [false, false, false, true]);

    // The JSON gateway takes a login only with a certificate that has no common name.
    lab.scaleup("client-cert gateway --no-common-name --dest-dir issued").exits(0);
    let log_in = |stem: &str| {
        let tls = format!("--cacert pki/ca.crt --cert issued/{stem}.crt --key issued/{stem}.key");
        lab.sh(&format!(
            r#"curl -fs {tls} -d '{{"name":"app","password":"hush-2"}}' {}/v3/auth/authenticate"#,
            Lab::endpoint("h1")
        ))
    };
    assert!(log_in("gateway").succeeded() && !log_in("billing").succeeded());

    lab.scaleup("--yes -e etcd_auth=false").exits(0).says("turns authentication OFF");
    lab.etcdctl("h3", "put /app/a 1").exits(0);
}

#[test]
fn users_that_were_added_with_no_password_lock_nobody_out() {
    let lab = Lab::for_rolls("h2", ETCD, "");
    ["root", "app"].iter().for_each(|user| drop(lab.etcdctl("h2", &format!("user add {user} --no-password")).exits(0)));
    describe(&lab, "hush-1", "/app/");

    lab.scaleup("--yes").exits(1).says("authentication was turned off again").says("etcdctl user delete app");
    lab.etcdctl("h2", "user delete app").exits(0);
    lab.scaleup("--yes").exits(0);

    assert!(put_as(&lab, "root:hush-root", "/a") && put_as(&lab, "app:hush-1", "/app/a"));
    lab.etcdctl("h2", "put /a 1").exits(1);
}

#[test]
fn a_templates_program_gets_its_login_and_each_new_password_in_time() {
    let lab = Lab::boot("h2:rpm");
    lab.list_as_root("h2");
    lab.add_group("all:vars", "etcd_tls=false");
    lab.scaleup("--yes").exits(0);
    lab.put("h2", "/etc/app/app.conf", &format!("export ETCDCTL_ENDPOINTS=http://{}:2379\n", ip("h2")));
    lab.put("h2", "/etc/app/check", &format!(". /etc/app/app.conf; /lab/bin/{ETCD}/etcdctl put /app/a 1\n"));
    let login = "ETCDCTL_USER=app:{{ etcd_users[etcd_client_user].password }}";
    lab.write("app.j2", &format!("export ETCDCTL_ENDPOINTS={{{{ endpoints[0].url }}}} {login}\n"));
    lab.add_group(
        "etcd_clients",
        "h2 etcd_client_template=app.j2 etcd_client_config_file=/etc/app/app.conf etcd_client_user=app \
         etcd_client_reload_command=true etcd_client_health_command='sh /etc/app/check' etcd_client_health_timeout=20",
    );

    for password in ["hush-1", "hush-2"] {
        describe(&lab, password, "/app/");
        lab.scaleup("--yes --skip clients").exits(3).says("would lock out template");
        lab.on("h2", "sh /etc/app/check");
        lab.scaleup("--yes --diff").exits(0).never_says("hush");
        lab.try_on("h2", "sh /etc/app/check && cat /etc/app/app.conf").exits(0).says(password);
    }
    assert_eq!(lab.on("h2", "stat -c %a /etc/app/app.conf"), "640");
    lab.sh(&format!("etcdctl --endpoints http://{}:2379 put /app/a 1", ip("h2"))).exits(1);
}

#[test]
fn a_new_cluster_has_its_users_from_the_first_run() {
    let lab = Lab::boot("h2:rpm");
    lab.list_as_root("h2");
    describe(&lab, "hush-1", "/app/");

    lab.on_terminal("-e etcd_tls=false", "y").exits(0);

    let put =
        |login: &str| lab.sh(&format!("etcdctl --endpoints http://10.77.0.12:2379 {login} put /app/a 1")).succeeded();
    assert!(put("--user app:hush-1") && !put(""));
}

#[test]
fn a_client_of_another_cluster_is_moved_only_once_its_user_exists() {
    let lab = Lab::boot("h2:rpm");
    lab.list_as_root("h2");
    lab.add_group("all:vars", "etcd_tls=false");
    lab.scaleup("--yes -e etcd_auth=true -e etcd_root_password=hush-root").exits(0);
    lab.put("h2", "/etc/app/app.conf", &format!("export ETCDCTL_ENDPOINTS=http://{}:2379\n", ip("h9")));
    lab.put("h2", "/etc/app/reload", &format!(". /etc/app/app.conf; /lab/bin/{ETCD}/etcdctl put /app/moved yes\n"));
    lab.write("app.j2", "export ETCDCTL_ENDPOINTS={{ endpoints[0].url }} ETCDCTL_USER=app:hush-1\n");
    lab.add_group(
        "etcd_clients",
        "h2 etcd_client_template=app.j2 etcd_client_config_file=/etc/app/app.conf etcd_client_user=app \
         etcd_client_reload_command='sh /etc/app/reload' etcd_client_health_command=true",
    );
    describe(&lab, "hush-1", "/app/");

    lab.scaleup("--yes --move-clients").exits(0);

    lab.sh(&format!("etcdctl --endpoints http://{}:2379 --user root:hush-root get /app/moved", ip("h2"))).says("yes");
}
