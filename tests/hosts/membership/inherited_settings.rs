//! Tests that a rebuilt member keeps its settings and files, that a new member gets those that all members share, and
//! that files are copied byte for byte.

use crate::support::*;

const LOG: &str = "/srv/etcd-log/wal";
const CRL: &str = "/opt/revoked/clients.crl";
const SOCKET: &str = "/run/etcd-sockets/client.sock";

/// Starts a cluster that holds the key `precious`, and whose members keep their logs in `LOG`.
fn with_separate_logs(all: &str, members: &str) -> Lab {
    let lab = Lab::boot(all);
    lab.install(members, Rpm, ETCD);
    lab.on_each(members, "install -d -o etcd -g etcd /srv/etcd-log");
    lab.seed_cluster(members, Rpm, ETCD, &format!("ETCD_WAL_DIR={LOG}\n"));
    lab.etcdctl("h1", "put precious yes").exits(0);
    lab
}

/// Appends `lines` to each host's config, and restarts its etcd. In `lines`, `@ip` stands for the host's address.
fn add_to_config(lab: &Lab, hosts: &str, lines: &str) {
    for host in hosts.split(' ') {
        let lines = lines.replace("@ip", &ip(host));
        lab.on(host, &format!("echo '{lines}' >>/etc/etcd/etcd.conf; systemctl restart --no-block etcd"));
        eventually("it runs with the new config", || {
            let first = lines.lines().next().unwrap();
            lab.try_on(host, &format!("grep -zxF '{first}' /proc/$(pgrep -x etcd)/environ")).succeeded()
        });
        lab.await_serving(host, &Lab::endpoint(host));
    }
}

fn copy_to(lab: &Lab, hosts: &str, file: &str, path: &str) {
    for host in hosts.split(' ') {
        lab.sh(&format!("ssh root@{host} 'mkdir -p $(dirname {path}); cat >{path}' <{file}")).exits(0);
    }
}

/// Makes the members reject `pki/revoked.crt`, with a revocation list in binary (DER) form.
fn revoke_a_client(lab: &Lab, members: &str) {
    lab.issue("ca", "pki/revoked", "", "clientAuth", "");
    lab.sh("ca='openssl ca -config pki/openssl.cnf -cert pki/ca.crt -keyfile pki/ca.key'; $ca -revoke pki/revoked.crt
            $ca -gencrl -crldays 30 | openssl crl -outform DER -out clients.crl")
        .exits(0);
    copy_to(lab, members, "clients.crl", CRL);
    add_to_config(lab, members, &format!("ETCD_CLIENT_CRL_FILE={CRL}"));
}

#[track_caller]
fn assert_turns_the_revoked_away(lab: &Lab, host: &str) {
    lab.ask_as(host, "pki/app", "pki/ca.crt").exits(0);
    assert!(!lab.ask_as(host, "pki/revoked", "pki/ca.crt").succeeded(), "{host}");
}

/// Asserts that the running etcd writes its log to `folder` on the host, and to no other folder.
#[track_caller]
fn assert_logs_in(lab: &Lab, host: &str, folder: &str) {
    let mark = format!("written-through-{host}");
    lab.etcdctl(host, &format!("put mark {mark}")).exits(0).says("OK");
    lab.etcdctl(host, "get precious").exits(0).says("yes");
    lab.on(host, &format!("grep -qa {mark} {folder}/*.wal; test ! -e /var/lib/etcd/member/wal"));
    lab.on(host, "test -z \"$(find /srv /var/lib/etcd -name scaleup-trial)\"");
}

const NEWEST_RETIRED: &str = "$(ls -d /var/backups/scaleup/*/retired/var/lib/etcd | tail -n 1)";

/// Asserts that the key `precious` is in both the database and the log that were set aside last. This searches the
/// files, because a member that was removed doesn't start again.
#[track_caller]
fn assert_set_aside_with_its_log(lab: &Lab, host: &str) {
    lab.on(host, &format!("cd {NEWEST_RETIRED}/member; grep -qa precious snap/db; grep -qa precious wal/*.wal"));
}

/// Asserts that etcd starts from the data that was set aside last, and has the key `precious`.
#[track_caller]
fn assert_starts_from_what_was_set_aside(lab: &Lab, host: &str) {
    let script = format!(
        "cp -a {NEWEST_RETIRED} /root/copy; ls /root/copy/member/wal/*.wal
         cp /lab/bin/{ETCD}/etcd /root/reader; url=http://127.0.0.1:3379
         /root/reader --data-dir /root/copy --force-new-cluster --listen-client-urls $url --advertise-client-urls $url \
           --listen-peer-urls http://127.0.0.1:3380 >/dev/null 2>&1 &
         /lab/bin/{ETCD}/etcdctl --endpoints $url --dial-timeout 60s --command-timeout 60s get precious || true
         kill -KILL $!; wait $! || true; rm -r /root/copy /root/reader"
    );
    lab.try_on(host, &script).exits(0).says("yes");
}

#[test]
fn a_rebuilt_member_keeps_its_log_folder_its_files_and_its_own_settings() {
    let lab = with_separate_logs("h1:rpm h2:rpm", "h1 h2");
    revoke_a_client(&lab, "h2");
    add_to_config(&lab, "h2", "ETCD_MAX_REQUEST_BYTES=2048\nETCD_LISTEN_METRICS_URLS=http://@ip:2381\nGOGC=70");
    lab.list_as_root("h1, h2");
    let (old_id, assert_as_it_was) = (lab.member_id("h2"), || {
        lab.assert_voters("h1 h2");
        assert_logs_in(&lab, "h2", LOG);
        assert_turns_the_revoked_away(&lab, "h2");
        lab.etcdctl("h2", &format!("put large {}", "x".repeat(3000))).says("too large");
        lab.sh("curl -fsS http://10.77.0.12:2381/health").exits(0);
        assert_eq!(lab.received("h2", "GOGC"), "70");
    });

    lab.scaleup("--yes --replace h2").exits(0).says(&format!("log from {LOG}"));
    assert_ne!(lab.member_id("h2"), old_id);
    assert_as_it_was();
    assert_set_aside_with_its_log(&lab, "h2");

    // scaleup is killed once with the config for the trial start in place, and once while the new member is a learner.
    lab.kill_before("prepare.yml", "Check both ports, both ways", "--replace h2");
    lab.kill_before("join.yml", "Promote it to voter", "--replace h2");
    lab.scaleup("--yes --replace h2").exits(0);
    assert_as_it_was();

    lab.scaleup("snapshot etcd.db").exits(0);
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0);
    assert_as_it_was();
    assert_logs_in(&lab, "h1", LOG);
    assert_starts_from_what_was_set_aside(&lab, "h1");

    // h2 has lost its data folder but still has its old log, and its config has a setting that etcd refuses.
    lab.stop_etcd("h2");
    lab.on("h2", "rm -r /var/lib/etcd/member; echo ETCD_ELECTION_TIMEOUT=5 >>/etc/etcd/etcd.conf");
    lab.scaleup("recover --yes").exits(0).says("this host's own election-timeout would not work");
    assert_as_it_was();
}

#[test]
fn a_new_member_gets_the_log_folder_and_the_files_that_all_members_have() {
    let lab = with_separate_logs("h1:rpm h2 h3", "h1");
    revoke_a_client(&lab, "h1");
    add_to_config(
        &lab,
        "h1",
        "ETCD_PEER_CLIENT_CERT_FILE=/etc/etcd/peer.crt\nETCD_PEER_CLIENT_KEY_FILE=/etc/etcd/peer.key",
    );
    lab.list_as_root("h1, h2");

    lab.put("h2", &format!("{LOG}/notes"), "somebody's");
    lab.assert_refused("h1", "").says(&format!("Move everything out of {LOG}"));
    lab.on("h2", &format!("mv {LOG}/notes /root; rmdir {LOG}"));

    lab.insert_task("join.yml", "Promote it to voter", "- fail:");
    lab.scaleup("--yes --playbooks playbooks").exits(1);
    lab.on(
        "h2",
        &format!("ls /var/backups/scaleup/*/failed-join/var/lib/etcd/member/wal/*.wal; test -z \"$(ls {LOG})\""),
    );

    // The templates of scaleup's first release don't know about extra mounts.
    lab.install("h3", Podman, ETCD);
    lab.list_as_root(&format!("h1, h2, h3 etcd_runtime=podman etcd_image={}", image(ETCD)));
    lab.scaleup(&format!("--yes --templates {}/tests/surface/templates", env!("CARGO_MANIFEST_DIR"))).exits(0);
    lab.assert_voters("h1 h2 h3");
    for host in ["h2", "h3"] {
        assert_logs_in(&lab, host, LOG);
        assert_turns_the_revoked_away(&lab, host);
        assert_eq!(lab.received(host, "ETCD_PEER_CLIENT_CERT_FILE"), "/etc/etcd/peer.crt");
    }

    lab.scaleup("--yes --replace h3").exits(0);
    assert_logs_in(&lab, "h3", LOG);
    assert_turns_the_revoked_away(&lab, "h3");

    lab.add_group("old_etcd", "h2");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h3");
    assert_set_aside_with_its_log(&lab, "h2");
}

#[test]
fn a_pod_gets_mounts_for_the_log_and_the_files() {
    needs_kubelet!();
    let lab = with_separate_logs("h1:rpm h2", "h1");
    revoke_a_client(&lab, "h1");
    lab.start_kubelet("h2", &format!("{MANIFESTS} {ETCD}"));
    lab.list_as_root(&format!("h1, h2 etcd_runtime=static_pod etcd_image={}", image(ETCD)));

    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2");
    assert_logs_in(&lab, "h2", LOG);
    assert_turns_the_revoked_away(&lab, "h2");

    lab.install("h1", Podman, ETCD);
    lab.list_as_root(&format!("h1 etcd_runtime=podman etcd_image={}, h2", image(ETCD)));
    lab.scaleup("--yes").exits(0);
    lab.on("h1", "podman inspect etcd_container");
    assert_logs_in(&lab, "h1", LOG);
    assert_turns_the_revoked_away(&lab, "h1");
}

/// etcd can use a log that was moved onto a mount point, but can't create a new log there.
#[test]
fn a_log_on_a_mount_point_stays_on_that_disk() {
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    lab.etcdctl("h1", "put precious yes").exits(0);
    lab.stop_etcd("h2");
    lab.on(
        "h2",
        "mkdir /srv/log; mount -t tmpfs -o mode=700 log /srv/log; mv /var/lib/etcd/member/wal/* /srv/log/
         rmdir /var/lib/etcd/member/wal; chown etcd: /srv/log",
    );
    add_to_config(&lab, "h2", "ETCD_WAL_DIR=/srv/log");

    lab.assert_refused("h1 h2", "--replace h2").says("tmpfs");
    lab.stop_etcd("h2");
    lab.on("h2", "cp -a /srv/log /srv/disk; umount /srv/log; mount --bind /srv/disk /srv/log; systemctl start etcd");
    lab.await_serving("h2", &Lab::endpoint("h2"));

    lab.scaleup("--yes --replace h2").exits(0).says("its WAL goes into /srv/log/wal");
    lab.assert_voters("h1 h2");
    assert_logs_in(&lab, "h2", "/srv/log/wal");
    assert_set_aside_with_its_log(&lab, "h2");
}

#[test]
fn a_log_that_was_moved_and_linked_to_stays_on_that_disk() {
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    lab.etcdctl("h1", "put precious yes").exits(0);
    lab.stop_etcd("h2");
    lab.on("h2", "cd /var/lib/etcd/member; mv wal /srv/log; ln -s /srv/log wal; systemctl start etcd");
    lab.await_serving("h2", &Lab::endpoint("h2"));

    lab.scaleup("--yes --replace h2").exits(0).says("its WAL goes into /srv/log/wal");
    lab.assert_voters("h1 h2");
    assert_logs_in(&lab, "h2", "/srv/log/wal");
    lab.on("h2", &format!("test ! -L {NEWEST_RETIRED}/member/wal"));
    assert_set_aside_with_its_log(&lab, "h2");
}

#[test]
fn a_log_disk_that_is_mounted_inside_the_data_is_moved_before_a_rebuild() {
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    lab.etcdctl("h1", "put precious yes").exits(0);
    lab.stop_etcd("h2");
    lab.on(
        "h2",
        "cd /var/lib/etcd/member; mv wal /srv/disk; mkdir wal; mount --bind /srv/disk wal; systemctl start etcd",
    );
    lab.await_serving("h2", &Lab::endpoint("h2"));

    lab.assert_refused("h1 h2", "--replace h2").says("member/wal is a mount point").says("make member/wal a link");
    lab.stop_etcd("h2");
    lab.on(
        "h2",
        "cd /var/lib/etcd/member; umount wal; rmdir wal; mkdir /srv/log; mount --bind /srv/disk /srv/log
         ln -s /srv/log wal; systemctl start etcd",
    );
    lab.await_serving("h2", &Lab::endpoint("h2"));

    lab.scaleup("--yes --replace h2").exits(0);
    assert_logs_in(&lab, "h2", "/srv/disk/wal");
}

#[test]
fn ports_revocation_lists_and_listeners_on_a_second_network_come_back_on_blank_hosts() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    for host in ["h1", "h2", "h3"] {
        lab.on(host, &format!("ip address add 10.78.0.1{}/32 dev lo", &host[1..]));
    }
    revoke_a_client(&lab, "h1");
    lab.on("h1", "head -c 64 /dev/urandom >/etc/etcd/hmac.key; install -d -o etcd /var/log/etcd");
    add_to_config(
        &lab,
        "h1",
        "ETCD_LISTEN_CLIENT_URLS=https://@ip:4379,https://@ip:2379,http://10.78.0.11:4001\n\
         ETCD_ADVERTISE_CLIENT_URLS=https://@ip:4379\nETCD_LISTEN_METRICS_URLS=http://10.78.0.11:2381\n\
         ETCD_AUTH_TOKEN=jwt,priv-key=/etc/etcd/hmac.key,sign-method=HS256\nETCD_LOG_OUTPUTS=/var/log/etcd/etcd.log",
    );
    lab.etcdctl("h1", "put precious yes").exits(0);
    lab.list_as_root("h1");
    lab.scaleup("snapshot etcd.db --with-ca").exits(0);
    lab.cut_power("h1");
    lab.list_as_root("h2, h3");

    let restore = "recover --yes --from-snapshot etcd.db";
    lab.scaleup(restore).exits(3).says("auth-token names a file").says("set etcd_settings={'auth-token': None}");
    lab.add_group("etcd:vars", "etcd_settings={'auth-token': None}");
    lab.scaleup(restore).exits(0);

    lab.assert_voters("h2 h3");
    for host in ["h2", "h3"] {
        let second = format!("10.78.0.1{}", &host[1..]);
        assert_eq!(lab.received(host, "ETCD_ADVERTISE_CLIENT_URLS"), format!("https://{}:4379", ip(host)));
        assert_eq!(lab.received(host, "ETCD_LISTEN_METRICS_URLS"), format!("http://{second}:2381"));
        lab.etcdctl_near(host, &format!("http://{second}:4001"), "get precious").exits(0).says("yes");
        assert_turns_the_revoked_away(&lab, host);
        lab.on(host, "test -s /var/log/etcd/etcd.log");
    }

    // A host that has a newer revocation list keeps it.
    lab.sh("openssl ca -config pki/openssl.cnf -cert pki/ca.crt -keyfile pki/ca.key -gencrl -crldays 60 |
              openssl crl -outform DER -out later.crl")
        .exits(0);
    lab.cut_power("h3");
    lab.wipe_and_boot("h2:rpm");
    copy_to(&lab, "h2", "later.crl", CRL);
    lab.write("hosts", &lab.read("hosts").replace("h3\n", ""));
    lab.scaleup(restore).exits(0);
    lab.sh(&format!("ssh root@h2 cat {CRL} | cmp - later.crl")).exits(0);
}

#[test]
fn a_new_member_gets_every_listener_that_all_members_have() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_cluster("h1 h2", Rpm, ETCD, "");
    for host in ["h1", "h2", "h3"] {
        lab.on(host, &format!("ip address add 10.78.0.1{}/32 dev lo", &host[1..]));
    }
    lab.on_each("h1 h2", "install -d -o etcd /run/etcd-sockets");
    let shared = format!("ETCD_LISTEN_CLIENT_URLS=https://@ip:2379,http://127.0.0.1:2379,unix://{SOCKET}");
    let metrics = "ETCD_LISTEN_METRICS_URLS=http://@ip:2381,http://127.0.0.1:2381";
    add_to_config(&lab, "h1", &format!("{shared},http://10.78.0.11:4001,http://127.0.0.1:4002\n{metrics}"));
    add_to_config(&lab, "h2", &format!("{shared},http://10.78.0.12:4001\n{metrics}"));
    lab.list_as_root("h1, h2, h3");
    let assert_listens = |endpoints: &[&str]| {
        for endpoint in endpoints {
            lab.on("h3", &format!("/lab/bin/{ETCD}/etcdctl --endpoints {endpoint} get anything"));
        }
        for address in ["10.77.0.13", "127.0.0.1"] {
            lab.call(&["near", "h3", "curl", "-fsS", &format!("http://{address}:2381/health")]).exits(0);
        }
        assert!(!lab.received("h3", "ETCD_LISTEN_CLIENT_URLS").contains("4002"));
    };
    let endpoints = ["127.0.0.1:2379", &format!("unix://{SOCKET}"), "10.78.0.13:4001"];

    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2 h3");
    assert_listens(&endpoints);

    lab.scaleup("--yes --replace h3").exits(0);
    assert_listens(&endpoints);

    // Simulate a reboot, which empties /run.
    lab.on("h3", "systemctl stop etcd; rm -r /run/etcd-sockets; systemd-tmpfiles --create; systemctl start etcd");
    assert_listens(&endpoints);
}

#[test]
fn a_token_key_of_raw_bytes_is_copied_and_a_file_past_the_limit_is_named() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    lab.sh(r"{ printf '\0\377\n'; head -c 61 /dev/urandom; } >hmac.key").exits(0);
    copy_to(&lab, "h1", "hmac.key", "/etc/etcd/hmac.key");
    add_to_config(&lab, "h1", "ETCD_AUTH_TOKEN=jwt,priv-key=/etc/etcd/hmac.key,sign-method=HS256");
    lab.list_as_root("h1, h2");

    // The padding puts the CA certificate past the first MiB of the file, or past the sixteenth.
    let pad = |mebibytes: u32| {
        let padding = format!("yes '# a comment of some length' | head -n {}", mebibytes * 40_000);
        lab.on("h1", &format!("{{ {padding}; cat /etc/etcd/ca/ca.crt; }} >/etc/etcd/ca.crt"));
    };
    pad(17);
    lab.assert_refused("h1", "").says("/etc/etcd/ca.crt is larger than 16 MiB");
    pad(2);
    lab.scaleup("--yes").exits(0);

    lab.assert_voters("h1 h2");
    lab.sh("ssh root@h2 cat /etc/etcd/hmac.key | cmp - hmac.key").exits(0);
}

#[test]
fn a_bootstrap_config_that_is_not_text_arrives_whole_and_is_then_left_alone() {
    needs_kubelet!();
    let lab = Lab::boot("h1");
    lab.start_kubelet("h1", &format!("{MANIFESTS} {ETCD}"));
    lab.inventory("h2", "");
    crate::create::bootstrap::describe_bootstrap_host(&lab);
    lab.sh(r"{ printf '\0\377'; head -c 5000 /dev/urandom; } >configs/keystore").exits(0);
    let run_without_h2 = || lab.scaleup("--yes --bootstrap --wait 1s").exits(1).says("h2 did not come up in time");
    let placed = || lab.on("h1", "find /etc -name keystore -printf '%p %i %C@'");

    run_without_h2();
    let before = placed();
    lab.sh(&format!("ssh root@h1 cat {} | cmp - configs/keystore", before.split(' ').next().unwrap())).exits(0);
    run_without_h2();
    assert_eq!(placed(), before);
}

#[test]
fn a_watch_tries_a_host_and_its_bastion_again_at_each_frame() {
    let lab = Lab::boot("h1:rpm h2:rpm h3");
    lab.seed_cluster("h1 h2", Rpm, ETCD, "");
    lab.list_as_root("h1, h2 ansible_ssh_common_args='-J root@h3'");
    lab.cut_power("h3");
    let watch = Lab::scaleup_line("status --watch=1s --output json");
    let watcher = lab.in_background(&format!("{watch} >frames & {}; kill $!; wait $!", until_file("seen")));
    // h2's runtime can only be learned from h2 itself, so it shows whether scaleup reached that host.
    let runtimes = || {
        let frames = lab.read("frames");
        let frames = frames.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        let of_h2 = |frame: serde_json::Value| {
            Some(frame["members"].as_array()?.iter().find(|member| member["name"] == "h2")?["runtime"].clone())
        };
        frames.filter_map(of_h2).collect::<Vec<_>>()
    };

    eventually("there is a frame", || !runtimes().is_empty());
    assert!(runtimes()[0].is_null());
    lab.power_on("h3");
    eventually("a frame has seen h2", || runtimes().contains(&"package".into()));
    lab.write("seen", "");
    watcher.end().exits(0);
}
