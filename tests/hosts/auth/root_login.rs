//! Tests clusters that check who is calling, with etcd's own users or with a list of allowed certificate names.

use crate::support::*;

/// This password would lose its first and last character if it were read as a number.
const PASSWORD: &str = "0918273645.";
const NO_WAY_IN: &str = "no credentials that etcd accepts for the root role";

fn turn_authentication_on(lab: &Lab, endpoint: &str) {
    for step in [&format!("user add root:{PASSWORD}"), "user grant-role root root", "put precious yes", "auth enable"] {
        lab.etcdctl_near("h1", endpoint, step).exits(0);
    }
}

/// Restarts Debian members with extra `settings`, and with certificates for the DNS name `name`.
fn reconfigure(lab: &Lab, hosts: &str, name: &str, settings: &str) {
    for host in hosts.split(' ') {
        lab.place_certificates(host, &format!("IP:{},DNS:{name}", ip(host)));
    }
    lab.stop_etcd(hosts);
    lab.on_each(hosts, &format!("echo '{settings}' >>/etc/default/etcd; systemctl start --no-block etcd"));
    hosts.split(' ').for_each(|host| lab.await_serving(host, &Lab::endpoint(host)));
}

/// Asserts that exactly these hosts are voters, and that a client can log in to each.
#[track_caller]
fn assert_logins_work(lab: &Lab, scheme: &str, hosts: &str) {
    for host in hosts.split(' ') {
        let endpoint = format!("{scheme}://{}:2379", ip(host));
        lab.etcdctl_near(host, &endpoint, &format!("--user root:{PASSWORD} get precious")).exits(0).says("yes");
        let members = lab.etcdctl_near(host, &endpoint, &format!("--user root:{PASSWORD} member list")).exits(0).stdout;
        assert!(members.lines().all(|line| line.ends_with("false")), "a learner is left:\n{members}");
        let mut urls: Vec<&str> = members.lines().map(|line| line.split(", ").nth(3).unwrap()).collect();
        urls.sort();
        assert_eq!(urls, hosts.split(' ').map(|host| format!("{scheme}://{}:2380", ip(host))).collect::<Vec<_>>());
    }
}

/// On etcd 3.4 a follower forwards a promotion without the caller's identity, so scaleup must send it to the leader.
#[test]
fn a_certificate_with_roots_name_gets_in() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2", Deb, V3_4, "");
    reconfigure(&lab, "h1 h2", "peers.example.com", "ETCD_PEER_CERT_ALLOWED_HOSTNAME=peers.example.com");
    lab.make_leader("h2");
    // The user of the members' own certificates may read everything, which is not enough for scaleup.
    for step in
        ["user add lab:x", "role add all", "role grant-permission all read '' --prefix", "user grant-role lab all"]
    {
        lab.etcdctl("h1", step).exits(0);
    }
    turn_authentication_on(&lab, &Lab::endpoint("h1"));
    lab.inventory("h1, h2", "h3");

    lab.on("h2", "mv /etc/etcd/ca/ca.key /root");
    lab.assert_refused("h1 h2", "").says(NO_WAY_IN).says("etcd_root_password");
    lab.scaleup("status").exits(3).says(NO_WAY_IN).says("not compared").never_says("recover");
    lab.issue("ca", "pki/root", "", "clientAuth", "-subj /CN=root");
    lab.scaleup("snapshot a.db -e 'etcd_root_cert_file=pki/root.crt etcd_root_key_file=pki/root.key'").exits(0);
    lab.on("h2", "mv /root/ca.key /etc/etcd/ca");

    lab.assert_refused("h1 h2", "-e etcd_root_password=mistaken").says("not root's password").never_says("mistaken");
    lab.scaleup("--yes").exits(0);
    assert_logins_work(&lab, "https", "h1 h2 h3");
    lab.scaleup("client-cert billing --dest-dir issued").exits(0).says("has the rights of the user billing");

    lab.add_group("old_etcd", "h2");
    lab.scaleup("--yes").exits(0);
    assert_logins_work(&lab, "https", "h1 h3");

    lab.wipe_and_boot("h3");
    lab.scaleup("recover --yes").exits(0).never_says("can't be tested");
    assert_logins_work(&lab, "https", "h1 h3");

    // With no CA key left, scaleup can log in with a member's own certificate, once its user has the root role.
    lab.etcdctl("h1", &format!("--user root:{PASSWORD} user grant-role lab root")).exits(0);
    lab.on("h1", "rm /etc/etcd/ca/ca.key");
    lab.add_group("old_etcd", "h3");
    lab.scaleup("--yes").exits(0);
    assert_logins_work(&lab, "https", "h1");
}

/// The test starts from an etcd with its package's default config, which serves plain text on localhost.
fn a_password_converts_grows_and_restores(lab: &Lab, kind: Kind, version: &str, scheme: &str) {
    lab.seed_out_of_the_box("h1", kind, version);
    turn_authentication_on(lab, PLAIN_LOCALHOST);
    lab.inventory("h1", "h2");
    lab.add_group("all:vars", &format!("etcd_tls={}", scheme == "https"));

    let state = || (lab.processes("h1"), lab.disks("h1 h2"));
    let before = state();
    lab.scaleup("--yes").exits(3).says(NO_WAY_IN);
    lab.scaleup("snapshot etcd.db").exits(3).says(NO_WAY_IN);
    lab.scaleup("--yes -e etcd_root_password=918273645.0").exits(3).says("not root's password");
    lab.add_group("all:vars", &format!("etcd_root_password={PASSWORD}"));
    lab.scaleup("--dry-run --diff -vvv --output json").exits(0).never_says("918273645");
    assert_eq!(state(), before);

    lab.scaleup("--yes -vvv").exits(0).never_says("918273645");
    if scheme == "https" {
        lab.scaleup("client-cert root --dest-dir pki").exits(0);
        lab.sh("cd pki; mv root.crt app.crt; mv root.key app.key").exits(0);
    }
    assert_logins_work(lab, scheme, "h1 h2");

    // After a restore, new members learn from a snapshot that authentication is on.
    lab.scaleup("snapshot etcd.db").exits(0);
    if scheme == "http" {
        let before = lab.processes("h1 h2");
        lab.scaleup("recover --yes --from-snapshot etcd.db -e etcd_root_password=").exits(3).says("etcd_root_password");
        assert_eq!(lab.processes("h1 h2"), before);
    }
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0).says("so that it accepts logins");
    assert_logins_work(lab, scheme, "h1 h2");
}

#[test]
fn a_password_gets_in_on_current_etcd_with_quorum_and_after_its_loss() {
    let lab = Lab::boot("h1 h2");
    a_password_converts_grows_and_restores(&lab, Deb, ETCD, "http");
    lab.scaleup("status").exits(0).never_says("authentication");
    lab.scaleup("--yes --replace h2").exits(0);
    assert_logins_work(&lab, "http", "h1 h2");

    lab.wipe_and_boot("h2");
    eventually("h1 has no leader", || {
        lab.on("h1", &format!("curl -s {PLAIN_LOCALHOST}/metrics")).contains("\netcd_server_has_leader 0")
    });
    lab.scaleup("snapshot stale.db").exits(0);
    lab.sh("etcdutl snapshot status stale.db").exits(0);
    lab.scaleup("recover --yes -e etcd_root_password=").exits(3).says(NO_WAY_IN);
    lab.scaleup("recover --yes").exits(0).says("can't be tested without quorum");
    assert_logins_work(&lab, "http", "h1 h2");
}

#[test]
fn without_a_login_no_member_is_started_unchecked_and_none_is_recovered_from() {
    let (lab, all) = (Lab::boot("h1 h2 h3"), "h1 h2 h3");
    lab.seed_cluster(all, Deb, ETCD, "");
    // A member's own certificate belongs to this user, which may ask for the status and nothing more.
    lab.etcdctl("h1", "user add lab:x").exits(0);
    lab.on_each(all, "rm -f /etc/etcd/ca/ca.key");
    turn_authentication_on(&lab, &Lab::endpoint("h1"));
    lab.inventory("h[1:3]", "");
    let password = format!("-e etcd_root_password={PASSWORD}");

    lab.stop_etcd("h3");
    lab.assert_refused("h1 h2", "").says(NO_WAY_IN);
    assert!(!lab.runs_etcd("h3"));
    lab.scaleup(&format!("--yes {password}")).exits(0);
    assert_logins_work(&lab, "https", all);

    lab.stop_etcd(all);
    lab.add_group("old_etcd", "h2, h3");
    ["h2", "h3"].iter().for_each(|host| lab.cut_power(host));
    let (before, recover) = (lab.disks("h1"), "recover --yes --assume-dead h2,h3");
    lab.scaleup(recover).exits(3).says(NO_WAY_IN);
    assert_eq!(lab.disks("h1"), before);
    lab.scaleup(&format!("{recover} {password}")).exits(0);
    assert_logins_work(&lab, "https", "h1");
}

#[test]
fn a_password_gets_in_on_3_3() {
    needs_etcd!(V3_3);
    a_password_converts_grows_and_restores(&Lab::boot("h1:rpm h2:rpm"), Rpm, V3_3, "http");
}

/// On etcd 3.2 a certificate's common name takes precedence over a token, so a password doesn't work on the new member.
#[test]
fn a_password_gets_in_on_3_2_until_there_are_certificates() {
    needs_etcd!(V3_2);
    a_password_converts_grows_and_restores(&Lab::boot("h1:rpm h2:rpm"), Rpm, V3_2, "https");
}

#[test]
fn a_new_member_gets_the_jwt_keys_and_the_allowed_names() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.install("h2", Podman, ETCD);
    lab.sh("openssl genrsa -out jwt.key 2048; openssl rsa -in jwt.key -pubout -out jwt.pub").exits(0);
    lab.put("h1", "/opt/tokens/jwt.key", &lab.read("jwt.key"));
    lab.put("h1", "/etc/etcd/jwt.pub", &lab.read("jwt.pub"));
    lab.issue("ca", "pki/app", "DNS:clients.example.com", "clientAuth", "");
    // With these settings, tokens expire between one step and the next, and a certificate's name doesn't log a user in.
    let settings = "ETCD_AUTH_TOKEN=jwt,pub-key=/etc/etcd/jwt.pub,priv-key=/opt/tokens/jwt.key,sign-method=RS256,ttl=9s\n\
                    ETCD_CLIENT_CERT_AUTH=false\nETCD_PEER_CERT_ALLOWED_CN=lab,other\n\
                    ETCD_CLIENT_CERT_ALLOWED_HOSTNAME=clients.example.com";
    reconfigure(&lab, "h1", "h1", settings);
    turn_authentication_on(&lab, &Lab::endpoint("h1"));
    lab.inventory("h1", &format!("h2 etcd_runtime=podman etcd_image={}", image(ETCD)));
    let before = lab.processes("h1");
    lab.scaleup("--yes").exits(3).says(NO_WAY_IN).never_says("recover");
    lab.add_group("all:vars", &format!("etcd_root_password={PASSWORD}"));

    for stem in ["server", "peer"] {
        lab.issue("ca", &format!("given/h2/{stem}"), "IP:10.77.0.12", "serverAuth,clientAuth", "-subj /CN=h2");
    }
    lab.on("h1", "mv /opt/tokens /opt/away");
    lab.scaleup("--yes -e etcd_certs_dir=given")
        .exits(3)
        .says("lacks the common name lab or other")
        .says("its auth-token names /opt/tokens/jwt.key");
    lab.on("h1", "mv /opt/away /opt/tokens");
    assert_eq!(lab.processes("h1"), before);

    lab.insert_task("join.yml", "Promote it to voter", "- command: sleep 10");
    let key_line = lab.read("jwt.key").lines().nth(2).unwrap().to_owned();
    lab.scaleup("--yes --diff --playbooks playbooks").exits(0).never_says(&key_line).never_says("accepts logins");

    lab.sh("rm pki/app.*").exits(0);
    lab.scaleup("client-cert app --dest-dir pki").exits(0);
    assert_logins_work(&lab, "https", "h1 h2");
    assert_eq!(lab.on("h2", "cat /etc/etcd/jwt-priv-key.pem"), lab.read("jwt.key").trim());
    assert_eq!(lab.on("h2", "stat -c %a /etc/etcd/jwt-priv-key.pem /etc/etcd/jwt.pub"), "600\n600");
    lab.sh("ssh h2 cat /etc/etcd/peer.crt | openssl x509 -noout -subject").says("lab");
    lab.issue("ca", "pki/app", "DNS:clients.example.com", "clientAuth", "-subj /CN=root");
    lab.etcdctl("h2", "get precious").exits(1).says("user name is empty");
}
