//! Tests an intermediate CA, a CA for peers alone, and a CA that a second etcd trusts too.

use crate::support::*;

const BOTH: [&str; 2] = ["h1", "h2"];

/// Installs a certificate from `ca`, followed by `chain`, as `STEM.crt` on `host`, along with its key.
fn give(lab: &Lab, host: &str, stem: &str, ca: &str, chain: &str) {
    lab.issue(ca, "pki/own", &format!("IP:{},DNS:{host}", ip(host)), "serverAuth,clientAuth", "");
    lab.put(host, &format!("/etc/etcd/{stem}.crt"), &(lab.read("pki/own.crt") + chain));
    lab.put(host, &format!("/etc/etcd/{stem}.key"), &lab.read("pki/own.key"));
}

fn ask_peer_port(lab: &Lab, host: &str, stem: &str) -> CommandOutput {
    lab.sh(&format!("curl -fsSk --http1.1 -m 5 --cert {stem}.crt --key {stem}.key https://{}:2380/version", ip(host)))
}

fn replace_ca(lab: &Lab) {
    lab.scaleup("rotate-certs --yes --ca").exits(0);
    lab.scaleup("rotate-certs --dry-run --exit-code --ca").exits(0);
    lab.scaleup("rotate-certs --yes --drop-old-ca").exits(0);
    lab.sh("mkdir -p old; mv -n pki/ca.crt pki/app.* old/; rm -f pki/ca.crt pki/app.*").exits(0);
    lab.fetch_client_cert();
}

#[test]
fn an_intermediate_ca_signs_and_new_members_present_the_chain() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    lab.sh("openssl req -x509 -newkey rsa:2048 -nodes -days 900 -keyout pki/issuing.key -out pki/issuing.crt \
              -CA pki/ca.crt -CAkey pki/ca.key -subj /CN=issuing -addext basicConstraints=critical,CA:true,pathlen:0")
        .exits(0);
    ["server", "peer"].into_iter().for_each(|stem| give(&lab, "h1", stem, "issuing", &lab.read("pki/issuing.crt")));
    lab.on("h1", "rm /etc/etcd/ca/ca.key");
    lab.list_as_root("h1, h2");
    lab.add_group("all:vars", "etcd_ca_key_file=pki/issuing.key");

    lab.scaleup("--yes -e etcd_ca_cert_file=pki/issuing.crt").exits(0);

    // etcdctl trusts only the root, and so do both members.
    lab.assert_voters("h1 h2");
    assert_eq!(lab.file_on("h2", "/etc/etcd/ca.crt"), lab.read("pki/ca.crt"));
    assert!(lab.shown("h2", 2380, "-issuer").contains("issuing"));

    // The members' chains include the intermediate's certificate, so scaleup needs only its key.
    lab.scaleup("rotate-certs --yes").exits(0);
    lab.assert_voters("h1 h2");
    assert_eq!(lab.on("h2", "grep -c BEGIN /etc/etcd/server.crt"), "2");
    lab.scaleup("client-cert web --dest-dir web").exits(0);
    lab.ask_as("h2", "web/web", "web/ca.crt").exits(0);
}

#[test]
fn peers_that_have_their_own_ca_get_a_new_one_of_their_own() {
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    lab.make_ca("peers");
    lab.issue("peers", "pki/old-peer", "IP:10.77.0.1", "serverAuth,clientAuth", "");
    for host in BOTH {
        give(&lab, host, "peer", "peers", "");
        lab.put(host, "/etc/etcd/peer-ca.crt", &lab.read("pki/peers.crt"));
        lab.on(
            host,
            "sed -i '/PEER_TRUSTED/s/ca.crt/peer-ca.crt/' /etc/etcd/etcd.conf; systemctl restart --no-block etcd",
        );
    }
    BOTH.into_iter().for_each(|host| lab.await_serving(host, &Lab::endpoint(host)));
    eventually("the old peer CA is trusted", || ask_peer_port(&lab, "h1", "pki/old-peer").succeeded());

    replace_ca(&lab);

    lab.assert_voters("h1 h2");
    for host in BOTH {
        assert!(lab.shown(host, 2380, "-issuer").contains("etcd peer CA"));
        assert!(!lab.ask_as(host, "old/app", "pki/ca.crt").succeeded());
        assert!(!ask_peer_port(&lab, host, "pki/old-peer").succeeded());
        let [clients, peers] = ["ca", "peer-ca"].map(|stem| lab.file_on(host, &format!("/etc/etcd/{stem}.crt")));
        assert!(clients == lab.read("pki/ca.crt") && !peers.contains(&clients), "a client could pass for a peer");
    }
    lab.power_on("h3:rpm");
    lab.list_as_root("h1, h2, h3");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2 h3");
    for key in ["/etc/etcd/ca/ca.key", "/etc/etcd/ca/peer-ca.key"] {
        assert_eq!(lab.file_on("h3", key), lab.file_on("h1", key));
    }
}

#[test]
fn a_second_etcd_that_shares_the_files_keeps_its_ca_and_its_clients() {
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    let peers = BOTH.map(|host| format!("{host}=https://{}:2382", ip(host))).join(",");
    for host in BOTH {
        let (client, peer) = (format!("https://{}:2383", ip(host)), format!("https://{}:2382", ip(host)));
        let files = |flag: &str, stem: &str| {
            format!(
                "--{flag}cert-file /etc/etcd/{stem}.crt --{flag}key-file /etc/etcd/{stem}.key \
                 --{flag}trusted-ca-file /etc/etcd/ca.crt --{flag}client-cert-auth"
            )
        };
        let unit = format!(
            "[Service]\nExecStart=/lab/bin/{ETCD}/etcd --name {host} --data-dir /var/lib/etcd-events \
             --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer} \
             --initial-advertise-peer-urls {peer} --initial-cluster {peers} {} {}\n",
            files("", "server"),
            files("peer-", "peer")
        );
        lab.put(host, "/etc/systemd/system/etcd-events.service", &unit);
        lab.on(host, "systemctl start etcd-events");
    }
    let events = |stem: &str, arguments: &str| {
        let tls = format!("--cacert {stem}/ca.crt --cert {stem}/app.crt --key {stem}/app.key");
        lab.sh(&format!("etcdctl --endpoints https://10.77.0.11:2383 {tls} {arguments}"))
    };
    eventually("the second cluster serves", || events("pki", "put event yes").succeeded());
    let (shared_file, old_key) = (lab.file_on("h1", "/etc/etcd/ca.crt"), lab.file_on("h2", "/etc/etcd/ca/ca.key"));

    replace_ca(&lab);
    replace_ca(&lab);
    lab.scaleup("--yes --replace h2").exits(0);

    lab.assert_voters("h1 h2");
    assert!(!lab.ask_as("h1", "old/app", "pki/ca.crt").succeeded());
    assert_eq!(
        (lab.file_on("h1", "/etc/etcd/ca.crt"), lab.file_on("h2", "/etc/etcd/ca/ca.key")),
        (shared_file, old_key)
    );
    // A restart forces new TLS handshakes in the second cluster, with the certificates that the two clusters share.
    lab.on_each("h1 h2", "systemctl restart etcd-events");
    eventually("the second cluster serves its old client", || events("old", "get event").stdout.contains("yes"));
    lab.scaleup("rotate-certs --yes").exits(0);
    events("old", "put event again").exits(0);
}

#[test]
fn patroni_keeps_the_root_when_the_new_ca_is_an_intermediate() {
    let lab = Lab::for_rolls("h1", ETCD, "");
    let files = ["/etc/store/ca.crt", "/etc/store/client.crt", "/etc/store/client.key"];
    lab.give_credentials("h1", files);
    let [ca, certificate, key] = files;
    let store = format!("etcd3: {{url: '{}', cacert: {ca}, cert: {certificate}, key: {key}}}\n", Lab::endpoint("h1"));
    lab.start_patroni("h1", Patroni::Debians, &store);
    let inserter = lab.keep_inserting("h1");
    lab.make_ca("other");
    for (name, root) in [("issuing", "ca"), ("stray", "other")] {
        lab.sh(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -days 900 -keyout pki/{name}.key -out pki/{name}.crt \
               -CA pki/{root}.crt -CAkey pki/{root}.key -subj /CN={name} -addext basicConstraints=critical,CA:true"
        ))
        .exits(0);
    }
    lab.add_group("etcd_clients", "h1");
    let supplied = |name: &str| format!("-e etcd_ca_cert_file=pki/{name}.crt -e etcd_ca_key_file=pki/{name}.key");
    lab.scaleup(&format!("rotate-certs --yes --ca {}", supplied("stray"))).exits(3).says("up to the root");
    lab.sh("cat pki/other.crt >>pki/stray.crt").exits(0);

    for name in ["issuing", "stray"] {
        lab.scaleup(&format!("rotate-certs --yes --ca {}", supplied(name))).exits(0);
        lab.scaleup(&format!("rotate-certs --yes --drop-old-ca {}", supplied(name))).exits(0);

        // A restart forces Patroni into a new TLS handshake. etcd is killed, because a clean stop would take longer
        // than Patroni waits.
        lab.on("h1", "systemctl kill -s KILL etcd; systemctl restart etcd");
        inserter.assert_undisturbed();
    }
    lab.scaleup(&format!("client-cert web --dest-dir web {}", supplied("stray"))).exits(0);
    lab.try_on("h1", &format!("cat {ca}")).says(&lab.read("pki/other.crt"));
    assert!(lab.read("web/ca.crt").contains(&lab.read("pki/other.crt")));
}
