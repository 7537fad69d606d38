//! Tests restoring from a backup, and from the other files that `--from-snapshot` takes.

use super::support::*;
use crate::support::*;

const KUBECTL: &str = "/lab/kubernetes/kubectl --kubeconfig /etc/kubernetes/admin.conf";
const USERS: &str =
    "etcd_auth: true\netcd_root_password: root-secret\netcd_users: {app: {password: app-secret, prefixes: [key-]}}\n";

#[test]
fn blank_hosts_get_the_cluster_back_from_the_store_alone_at_any_time() {
    let lab = Lab::for_guards("h1", ETCD, "ETCD_SNAPSHOT_COUNT=4321\n");
    lab.back_up_to("store");
    lab.scaleup("status").exits(0).says("Backup: unknown");
    let follower = lab.follow("follower", "");
    lab.put_numbered("h1", 1..=20);
    let good = lab.contents("h1", lab.await_saved("h1", ""));
    let time = lab.sh("date -u +%FT%T.%NZ").stdout;
    lab.etcdctl("h1", "del --prefix key-").exits(0);
    lab.await_saved("h1", "");
    follower.stop();
    lab.scaleup("status").exits(0).says("Backup: revision").says("never verified");
    let secrets =
        lab.sh("grep -rlE 'PRIVATE KEY|value-0|SNAPSHOT_COUNT|snapshot-count' store; stat -c %a store/default");
    assert_eq!((secrets.status, secrets.stdout.as_str()), (Some(1), ""));

    lab.wipe_and_boot("h1:rpm");
    lab.power_on("h2:rpm");
    lab.list_as_root("h1, h2");
    lab.scaleup(&format!("recover --from-backup --yes --at-time {time}"))
        .exits(0)
        .never_says("new CA")
        .says("It starts a new timeline");
    // The application's old certificate still works, so the CA has come back too.
    lab.assert_voters("h1 h2");
    let keys = |host| lab.etcdctl(host, "get '' --from-key -w json").exits(0).json_lines()[0]["kvs"].clone();
    assert_eq!([keys("h1"), keys("h2")], [good.keys.clone(), good.keys]);
    assert_eq!(lab.received("h1", "ETCD_SNAPSHOT_COUNT"), "4321");
    lab.scaleup("backup verify").exits(0);
    let metrics = lab.scaleup("status --output prometheus").exits(0).says("scaleup_backup_verification_passed 1");
    metrics.never_says("scaleup_backup_timestamp_seconds 0");
}

#[test]
fn upgrades_and_restores_back_up_first() {
    needs_etcd!(LAST_3_5);
    let lab = Lab::for_guards("h1", LAST_3_5, "");
    lab.put_numbered("h1", 1..=5);
    lab.back_up_to("/proc/nowhere");
    let upgrade = format!("--yes -e etcd_version={V3_6}");
    lab.assert_refused("h1", &upgrade[6..]).says("the backup before the upgrade failed");
    lab.sh("rm identity").exits(0);
    lab.back_up_to("store");
    lab.scaleup(&upgrade).exits(0);
    lab.scaleup("backup list").exits(0).says("before an upgrade").says(LAST_3_5);

    lab.scaleup("backup").exits(0);
    lab.put_numbered("h1", 6..=9);
    let given_up = lab.contents("h1", lab.revision("h1"));
    lab.scaleup("recover --from-backup --yes").exits(0);
    lab.assert_has_numbered("h1", 5);
    // What the restore discarded is not the latest backup, but it can be asked for.
    lab.scaleup("backup verify").exits(0).says("5 keys");
    lab.assert_exports(&export_line(&format!("--at-revision {}", given_up.revision)), V3_6, &given_up, 0);
}

#[test]
fn a_prefix_is_put_back_and_every_other_key_is_left_alone() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    let e = Lab::etcdctl_line(&Lab::endpoint("h1"));
    lab.put_numbered("h1", 1..=150);
    let lease = lab.sh(&format!("{e} lease grant 900 | cut -d ' ' -f 2")).exits(0).stdout;
    lab.sh(&format!("{e} put other old; {e} put key-leased yes --lease {lease}")).exits(0);
    lab.scaleup("backup").exits(0);
    let damage = format!("{e} del key-0002 key-0140; {e} put key-0001 wrong; {e} put key-new 1; {e} put other new");
    lab.sh(&format!("{damage}; {e} lease revoke {lease}")).exits(0);
    let (revision, process) = (lab.revision("h1"), lab.processes("h1"));

    let restore = "recover --from-backup --prefix key-";
    lab.scaleup(&format!("{restore} --dry-run --exit-code"))
        .exits(4)
        .says("~ key-0001")
        .says("+ key-0002")
        .never_says("wrong");
    lab.scaleup(restore).exits(2).says("Add --yes");
    lab.scaleup("recover --from-backup --prefix typo --yes").exits(3).says("no key under typo");
    assert_eq!(lab.revision("h1"), revision);

    lab.scaleup(&format!("{restore} --yes")).exits(0).says("Put back 140 keys");
    lab.etcdctl("h1", &format!("lease timetolive --keys {lease}")).says("TTL(900s)").says("key-leased");
    lab.scaleup(&format!("{restore} --yes")).exits(0).says("Nothing to do");
    assert_eq!(
        lab.sh(&format!("{e} get --print-value-only other; {e} del key-new; {e} del key-leased; {e} del other")).stdout,
        "new\n1\n1\n1\n"
    );
    lab.assert_has_numbered("h1", 150);
    assert_eq!(lab.processes("h1"), process);
}

#[test]
fn an_api_server_gets_a_deleted_namespace_back() {
    needs_kubelet!();
    let lab = Lab::boot("h1");
    lab.start_kubeadm_control_plane();
    lab.list_as_root("h1");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    let kubectl = |arguments: &str| lab.try_on("h1", &format!("{KUBECTL} {arguments}"));
    kubectl("create namespace shop").exits(0);
    kubectl("create --namespace shop configmap prices --from-literal tea=3").exits(0);
    let uid =
        kubectl("create --namespace shop secret generic till --from-literal pin=1234 -o jsonpath={.metadata.uid}")
            .exits(0)
            .stdout;
    let revision = kubectl("get --namespace shop secret till -o jsonpath={.metadata.resourceVersion}").exits(0).stdout;

    // No controller manager runs here, so this does what its namespace controller would.
    kubectl("delete namespace shop --wait=false").exits(0);
    kubectl("delete --namespace shop configmap,secret --all").exits(0);
    let finalize = r#"{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"shop"},"spec":{"finalizers":[]}}"#;
    kubectl(&format!("replace --raw /api/v1/namespaces/shop/finalize -f - <<<'{finalize}'")).exits(0);
    kubectl("delete namespace shop --ignore-not-found --wait=false").exits(0);
    kubectl("get namespace shop").exits(1).says("NotFound");
    kubectl("create namespace later").exits(0);

    let prefixes =
        "--prefix /registry/namespaces/shop --prefix /registry/configmaps/shop/ --prefix /registry/secrets/shop/";
    let restore = format!("recover --from-backup --yes --at-revision {revision} {prefixes}");
    eventually("the follower has saved that revision", || lab.scaleup(&format!("{restore} --dry-run")).succeeded());
    lab.scaleup(&restore).exits(0).says("Put back 3 keys");
    kubectl("get namespace shop later").exits(0).never_says("Terminating");
    kubectl("get --namespace shop secret till -o jsonpath={.metadata.uid}").says(&uid);
    kubectl("get --namespace shop configmap prices -o jsonpath={.data.tea}").says("3");
    kubectl("create --namespace shop configmap new").exits(0);
    follower.stop();
}

#[test]
fn a_compressed_snapshot_and_a_copy_of_the_database_are_restored() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.put_numbered("h1", 1..=5);
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.await_in_database("h1", 5);
    lab.sh("scp -q h1:/var/lib/etcd/member/snap/db db; zip -q k3s.zip etcd.db hosts; zstd -q etcd.db; gzip etcd.db")
        .exits(0);
    lab.sh("head -c 500 etcd.db.gz >cut.gz; gzip <hosts >hosts.gz").exits(0);
    lab.scaleup("recover --from-snapshot cut.gz").exits(2).says("cut.gz: can't be read");
    lab.scaleup("recover --from-snapshot hosts.gz").exits(2).says("is not an etcd snapshot");
    lab.scaleup("recover --from-snapshot db").exits(2).says("add --skip-hash-check");
    for file in ["etcd.db.zst", "k3s.zip"] {
        lab.scaleup(&format!("recover --from-snapshot {file} --dry-run")).exits(0).says("has 5 keys");
    }

    for file in ["db --skip-hash-check", "etcd.db.gz"] {
        lab.etcdctl("h1", "del --prefix key-").exits(0);
        lab.scaleup(&format!("recover --yes --from-snapshot {file}")).exits(0);
        lab.assert_has_numbered("h1", 5);
    }
}

#[test]
fn a_cluster_with_authentication_is_followed_verified_and_restored() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    lab.write("group_vars/all/users.yml", USERS);
    lab.scaleup("--yes").exits(0);
    let follower = lab.follow("follower", "");
    lab.etcdctl("h1", "--user app:app-secret put key-1 kept").exits(0);
    eventually("the key is saved", || lab.scaleup("backup list").stdout.contains("Every revision"));
    assert!(!follower.stop().contains("root-secret"));
    lab.scaleup("backup verify").exits(0).says("serves its 1 key");

    lab.wipe_and_boot("h1:rpm");
    lab.scaleup("recover --from-backup --yes").exits(0);
    lab.etcdctl("h1", "--user app:app-secret get key-1").exits(0).says("kept");
    lab.etcdctl("h1", "--user app:app-secret put elsewhere no").exits(1).says("permission denied");
}

#[test]
fn the_keys_that_sign_tokens_come_back_from_an_encrypted_backup() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.sh("openssl genrsa -out jwt.key 2048; openssl rsa -in jwt.key -pubout -out jwt.pub").exits(0);
    lab.put("h1", "/opt/tokens/jwt.key", &lab.read("jwt.key"));
    lab.put("h1", "/etc/etcd/jwt.pub", &lab.read("jwt.pub"));
    let setting = "ETCD_AUTH_TOKEN=jwt,pub-key=/etc/etcd/jwt.pub,priv-key=/opt/tokens/jwt.key,sign-method=RS256,ttl=1h";
    // With client-cert-auth on, etcd's gateway would turn away curl's certificate for having a common name.
    lab.on(
        "h1",
        &format!("printf '%s\\n' {setting} ETCD_CLIENT_CERT_AUTH=false >>/etc/etcd/etcd.conf; systemctl restart etcd"),
    );
    lab.put_numbered("h1", 1..=1);
    lab.write("group_vars/all/users.yml", USERS);
    lab.scaleup("--yes").exits(0);
    let post = |host: &str, path: &str, options: &str| {
        let curl = "curl -sS --noproxy '*' --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key";
        lab.sh(&format!("{curl} {options} {}/v3/{path}", Lab::endpoint(host))).exits(0).json_lines().remove(0)
    };
    let login = post("h1", "auth/authenticate", r#"--json '{"name": "app", "password": "app-secret"}'"#);
    let key_line = lab.read("jwt.key").lines().nth(2).unwrap().to_owned();

    lab.scaleup("backup -e etcd_backup_to=plain").exits(0);
    assert!(!lab.sh("ls plain/default/snapshots").exits(0).stdout.contains("secrets"));
    lab.back_up_to("store");
    lab.scaleup("backup").exits(0);

    lab.wipe_and_boot("h1:rpm");
    lab.power_on("h2:rpm");
    lab.list_as_root("h1, h2");
    lab.scaleup("recover --from-backup --yes -e etcd_backup_to=plain").exits(3).says("auth-token names a file");
    lab.scaleup("recover --from-backup --yes --diff -vv").exits(0).never_says(&key_line);
    // A token from before the disaster is still good on both members.
    let read =
        format!(r#"--header 'Authorization: {}' --json '{{"key": "a2V5LTAwMDE="}}'"#, login["token"].as_str().unwrap());
    for host in ["h1", "h2"] {
        let answer = post(host, "kv/range", &read);
        assert_eq!(answer["count"], "1", "{answer}");
        assert_eq!(lab.on(host, "stat -c %a /etc/etcd/jwt-priv-key.pem"), "600");
    }
}

#[test]
fn a_restore_from_the_store_that_is_killed_is_finished_by_the_same_command() {
    let lab = Lab::for_guards("h1 h2", ETCD, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.put_numbered("h1", 1..=20);
    lab.await_saved("h1", "");
    follower.stop();
    lab.etcdctl("h1", "del --prefix key-").exits(0);

    // The first run backs up the emptied cluster. The later ones must not take that for the latest point.
    let restore = "recover --from-backup";
    lab.kill_before("retire.yml", "Set its data aside", restore);
    lab.kill_before("restore.yml", "Move the unpacked data into place", restore);
    lab.kill_before("restore.yml", "Start etcd", restore);
    lab.scaleup(&format!("--yes {restore}")).exits(0);
    lab.assert_voters("h1 h2");
    lab.assert_has_numbered("h2", 20);
    lab.scaleup("backup verify").exits(0).says("20 keys");
}

#[test]
fn clients_that_had_only_a_password_still_get_in_after_a_restore() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.on(
        "h1",
        "sed -i '/^ETCD_CLIENT_CERT_AUTH=/d; /^ETCD_TRUSTED_CA_FILE=/d' /etc/etcd/etcd.conf; systemctl restart etcd",
    );
    lab.put_numbered("h1", 1..=1);
    lab.write("group_vars/all/users.yml", USERS);
    lab.scaleup("--yes").exits(0);
    lab.back_up_to("store");
    lab.scaleup("backup").exits(0);

    lab.wipe_and_boot("h1:rpm");
    lab.power_on("h2:rpm");
    lab.list_as_root("h1, h2");
    lab.scaleup("recover --from-backup --yes").exits(0);
    for host in ["h1", "h2"] {
        let read = |login: &str| {
            lab.sh(&format!("etcdctl --cacert pki/ca.crt --endpoints {} {login} get key-0001", Lab::endpoint(host)))
        };
        read("--user app:app-secret").exits(0).says("value-0001");
        read("").exits(1).says("user name is empty");
    }
    lab.scaleup("--dry-run --exit-code").exits(0);
}
