//! Tests against a real S3 server, SeaweedFS, which runs on the operator's machine inside the lab's network.

use super::support::*;
use crate::support::*;

/// With credentials and an endpoint given, the library never looks for a cloud's metadata service.
const AWS: &str = "export AWS_ACCESS_KEY_ID=lab AWS_SECRET_ACCESS_KEY=lab-secret AWS_REGION=us-east-1 \
                   AWS_ENDPOINT_URL=http://127.0.0.1:8333";
const USERS: &str = r#"{"identities": [{"name": "lab", "actions": ["Admin", "Read", "Write", "List"],
                        "credentials": [{"accessKey": "lab", "secretKey": "lab-secret"}]}]}"#;
const CURL: &str = "curl -fs --noproxy '*' --max-time 10 --aws-sigv4 aws:amz:us-east-1:s3 --user lab:lab-secret \
                    --header x-amz-content-sha256:UNSIGNED-PAYLOAD";

fn start_server(lab: &Lab) -> Background {
    start_server_with_key(lab, "lab-secret")
}

fn stop_server(lab: &Lab, server: Background) {
    lab.sh(&signal("s3", "KILL")).exits(0);
    server.end();
}

fn start_server_with_key(lab: &Lab, key: &str) -> Background {
    lab.write("s3.json", &USERS.replace("lab-secret", key));
    // The server's parts talk through sockets with fixed names in /tmp, so each lab's server needs a /tmp of its own.
    let server = lab.in_background(&format!(
        "mkdir -p s3; echo $$ >s3.pid
         exec unshare --mount sh -ec 'mount --bind . /mnt; cd /mnt; mount -t tmpfs tmpfs /tmp; export TMPDIR=/tmp
           exec {} server -dir s3 -ip 127.0.0.1 -ip.bind 127.0.0.1 -master.telemetry=false \
             -master.volumeSizeLimitMB 64 -volume.max 20 -s3 -s3.config s3.json' >s3.log 2>&1",
        tool("weed")
    ));
    let bucket = "http://127.0.0.1:8333/backups";
    let probe = format!("{CURL} -X PUT {bucket} || true; {CURL} -X PUT --data ready {bucket}/ready");
    eventually("the S3 server takes writes", || lab.sh(&probe.replace("lab-secret", key)).succeeded());
    server
}

fn scaleup(lab: &Lab, arguments: &str) -> CommandOutput {
    lab.sh(&format!("{AWS}\n{}", Lab::scaleup_line(arguments)))
}

#[test]
fn two_followers_outlast_an_outage_and_the_cluster_comes_back_from_the_bucket() {
    let lab = Lab::for_guards("h1", ETCD, "");
    let server = start_server(&lab);
    scaleup(&lab, "backup -e etcd_backup_to=s3://backups/etcd").exits(2).says("Set etcd_backup_recipients");
    lab.back_up_to("s3://backups/prod/etcd");
    let wrong_key = format!("{AWS} AWS_SECRET_ACCESS_KEY=mistyped\n{}", Lab::scaleup_line("backup"));
    lab.sh(&wrong_key).exits(1).says("credentials").never_says("mistyped");

    // This makes a snapshot of more than one part.
    lab.churn("h1", 13).exits(0);
    lab.etcdctl("h1", "del churn").exits(0);
    let (first, second) = (lab.follow("first", AWS), lab.follow("second", AWS));
    lab.put_numbered("h1", 1..=50);
    lab.await_saved("h1", AWS);

    // The server's port turns every connection away. Meanwhile the cluster forgets what the followers have received.
    let reject = "add table inet s3; add chain inet s3 out { type filter hook output priority 0; }; \
                  add rule inet s3 out tcp dport 8333 reject with tcp reset";
    lab.sh(&format!("nft '{reject}'")).exits(0);
    lab.put_numbered("h1", 51..=100);
    let during = lab.contents("h1", lab.revision("h1") - 20);
    first.await_saying("the changes can't be saved");
    lab.compact("h1");
    scaleup(&lab, "status").exits(0).says("Backup: unknown");
    lab.sh("nft delete table inet s3").exits(0);
    lab.put_numbered("h1", 101..=120);
    lab.await_saved("h1", AWS);
    second.stop();
    first.stop();

    scaleup(&lab, "backup list").exits(0).never_says("GAP");
    lab.assert_exports(
        &format!("{AWS}\n{}", export_line(&format!("--at-revision {}", during.revision))),
        ETCD,
        &during,
        0,
    );
    scaleup(&lab, "backup verify").exits(0).says("120 keys");
    lab.wipe_and_boot("h1:rpm");
    scaleup(&lab, "recover --from-backup --yes").exits(0);
    lab.assert_has_numbered("h1", 120);
    stop_server(&lab, server);
}

#[test]
fn an_upload_that_stalls_is_tried_again() {
    let lab = Lab::for_guards("h1", ETCD, "");
    let server = start_server(&lab);
    lab.back_up_to("s3://backups/etcd");
    lab.churn("h1", 13).exits(0);
    let contents = lab.contents("h1", lab.revision("h1"));

    // The first connection that sends a large packet never gets another packet through.
    let stall = "add table inet s3; add chain inet s3 out { type filter hook output priority 0; }; \
                 add set inet s3 stalled { type inet_service; flags dynamic; size 1; }; \
                 add rule inet s3 out tcp dport 8333 meta length > 20000 add @stalled { tcp sport }; \
                 add rule inet s3 out tcp dport 8333 tcp sport @stalled drop";
    lab.sh(&format!("nft '{stall}'")).exits(0);
    lab.sh(&format!("{AWS} AWS_TIMEOUT=15s\n{}", Lab::scaleup_line("backup"))).exits(0);
    lab.sh("nft list set inet s3 stalled; nft delete table inet s3").exits(0).says("elements");
    lab.assert_exports(&format!("{AWS}\n{}", export_line("")), ETCD, &contents, 0);
    stop_server(&lab, server);
}

#[test]
fn credentials_that_lapse_are_reported_and_lose_no_change() {
    let lab = Lab::for_guards("h1", ETCD, "");
    let server = start_server(&lab);
    lab.back_up_to("s3://backups/etcd");
    let follower = lab.follow("follower", AWS);
    lab.put_numbered("h1", 1..=5);
    lab.await_saved("h1", AWS);

    stop_server(&lab, server);
    let server = start_server_with_key(&lab, "next-secret");
    lab.put_numbered("h1", 6..=10);
    let during = lab.contents("h1", lab.revision("h1") - 2);
    follower.await_saying("403 Forbidden");
    scaleup(&lab, "status --output prometheus").says("scaleup_backup_store_readable 0");
    follower.signal("TERM");
    follower.await_saying("Run `scaleup backup --follow` again");
    assert!(!follower.log().contains("RequestId"), "{}", follower.log());
    follower.end().exits(1);

    let renewed = &format!("{AWS} AWS_SECRET_ACCESS_KEY=next-secret");
    let verify = format!("{renewed}\n{}", Lab::scaleup_line("backup verify --dry-run"));
    eventually("the server has its earlier objects again", || lab.sh(&verify).succeeded());
    let follower = lab.follow("follower", renewed);
    lab.await_saved("h1", renewed);
    follower.stop();
    let export = export_line(&format!("--at-revision {}", during.revision));
    lab.assert_exports(&format!("{renewed}\n{export}"), ETCD, &during, 0);
    stop_server(&lab, server);
}
