//! Tests members that docker or podman runs without a systemd unit.

use crate::support::*;

/// One way in which a compose file can give a container its settings and its data folder.
#[derive(Clone, Copy)]
struct Compose {
    kind: Kind,
    uses_flags: bool,
    volume: &'static str,
}

const DOCKER: Compose = Compose { kind: Docker, uses_flags: true, volume: "--volume data:/data" };
const PODMAN: Compose = Compose { kind: Podman, uses_flags: false, volume: "--volume /srv/etcd:/data" };

impl Compose {
    fn engine(self) -> &'static str {
        if self.kind == Docker { "docker" } else { "podman" }
    }

    fn run(self, lab: &Lab, host: &str, settings: &[(&str, String)]) {
        let settings = || settings.iter().cloned().chain([("data-dir", "/data".to_owned())]);
        let variable =
            |(key, value): (&str, _)| format!(" --env ETCD_{}={value}", key.to_uppercase().replace('-', "_"));
        let variables: String = settings().filter(|_| !self.uses_flags).map(variable).collect();
        let flags: String =
            settings().filter(|_| self.uses_flags).map(|(key, value)| format!(" --{key} {value}")).collect();
        let (engine, volume, image) = (self.engine(), self.volume, image(ETCD));
        let options = format!("--detach --name store --restart always --network host {volume}{variables}");
        lab.on(host, &format!("mkdir -p /srv/etcd; {engine} run {options} {image} etcd{flags}"));
    }

    /// Starts a plaintext cluster that holds the key `kept`.
    fn seed(self, lab: &Lab, hosts: &str) {
        let peer_url = |host: &str| format!("http://{}:2380", ip(host));
        let peers: Vec<String> = hosts.split(' ').map(|host| format!("{host}={}", peer_url(host))).collect();
        lab.install(hosts, self.kind, ETCD);
        for host in hosts.split(' ') {
            let settings = [
                ("name", host.to_owned()),
                ("listen-client-urls", "http://0.0.0.0:2379".to_owned()),
                ("advertise-client-urls", endpoint(host)),
                ("listen-peer-urls", peer_url(host)),
                ("initial-advertise-peer-urls", peer_url(host)),
                ("initial-cluster", peers.join(",")),
            ];
            self.run(lab, host, &settings);
        }
        hosts.split(' ').for_each(|host| lab.await_serving(host, &endpoint(host)));
        lab.etcdctl_near("h1", &endpoint("h1"), "put kept yes").exits(0);
    }

    fn is_running(self, lab: &Lab, host: &str) -> bool {
        lab.on(host, &format!("{} inspect --format '{{{{.State.Running}}}}' store", self.engine())) == "true"
    }

    /// Cuts the power, boots the host, and has docker or podman start the containers that it would start at boot.
    fn reboot(self, lab: &Lab, host: &str) {
        lab.cut_power(host);
        lab.power_on(host);
        lab.on(host, if self.kind == Docker { "systemctl start docker" } else { "systemctl start podman-restart" });
    }
}

fn endpoint(host: &str) -> String {
    format!("http://{}:2379", ip(host))
}

#[track_caller]
fn assert_cluster(lab: &Lab, hosts: &str) {
    let members: Vec<String> = hosts.split(' ').map(|host| format!("{host} http://{}:2380", ip(host))).collect();
    for host in hosts.split(' ') {
        lab.etcdctl_near(host, &endpoint(host), "get kept").exits(0).says("yes");
        assert_eq!(lab.members_at(host, &endpoint(host)), members);
    }
}

fn is_started_grown_from_rebuilt_and_retired(compose: Compose) {
    let (lab, engine) = (Lab::boot("h1 h2 h3"), compose.engine());
    compose.seed(&lab, "h1 h2");
    lab.inventory("h1, h2", "");
    lab.scaleup("status").exits(0);

    lab.on_each("h1 h2", &format!("{engine} stop --time 2 store"));
    lab.scaleup("--yes").exits(0).says("+ start  h1").never_says("create");
    assert_cluster(&lab, "h1 h2");
    assert!(compose.is_running(&lab, "h1") && compose.is_running(&lab, "h2"));

    lab.install("h3", compose.kind, ETCD);
    lab.inventory("h1, h2", "h3");
    lab.scaleup("--yes").exits(0);
    assert_cluster(&lab, "h1 h2 h3");
    let data_dir = if compose.volume.contains("/srv/etcd") { "/srv/etcd" } else { "/var/lib/etcd" };
    assert_eq!(lab.received("h3", "ETCD_DATA_DIR"), data_dir);

    lab.inventory("h[1:3]", "");
    lab.scaleup("--yes --replace h2").exits(0);
    assert_cluster(&lab, "h1 h2 h3");
    lab.on("h2", "find /var/backups/scaleup/*/retired -name db | grep .");
    compose.reboot(&lab, "h2");
    lab.await_serving("h2", &endpoint("h2"));
    assert!(!compose.is_running(&lab, "h2"));
    lab.scaleup("--yes").exits(0).says("Nothing to do");

    lab.inventory("h2, h3", "");
    lab.add_group("old_etcd", "h1");
    lab.scaleup("--yes").exits(0);
    assert_cluster(&lab, "h2 h3");
    compose.reboot(&lab, "h1");
    assert!(!compose.is_running(&lab, "h1"));
    lab.scaleup("--yes").exits(0).says("Nothing to do");
}

#[test]
fn docker_with_flags_and_a_named_volume_is_started_grown_from_rebuilt_and_retired() {
    is_started_grown_from_rebuilt_and_retired(DOCKER);
}

#[test]
fn podman_with_variables_and_a_bind_mount_is_started_grown_from_rebuilt_and_retired() {
    is_started_grown_from_rebuilt_and_retired(PODMAN);
}

fn is_recovered_and_starts_at_boot(compose: Compose) -> Lab {
    let lab = Lab::boot("h1 h2");
    compose.seed(&lab, "h1 h2");
    lab.cut_power("h2");
    lab.inventory("h1", "");
    lab.add_group("old_etcd", "h2");

    lab.scaleup("recover --yes --assume-dead h2").exits(0);
    assert_cluster(&lab, "h1");
    compose.reboot(&lab, "h1");
    lab.await_serving("h1", &endpoint("h1"));
    assert!(compose.is_running(&lab, "h1"));
    lab
}

#[test]
fn podman_with_a_named_volume_is_recovered() {
    is_recovered_and_starts_at_boot(Compose { volume: DOCKER.volume, ..PODMAN });
}

#[test]
fn docker_with_a_bind_mount_is_recovered_restored_and_found_while_its_daemon_is_down() {
    let lab = is_recovered_and_starts_at_boot(Compose { volume: PODMAN.volume, ..DOCKER });
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.etcdctl_near("h1", &endpoint("h1"), "del kept").exits(0);
    lab.scaleup("recover --yes --assume-dead h2 --from-snapshot etcd.db").exits(0);
    assert_cluster(&lab, "h1");

    lab.on("h1", "systemctl stop docker.service");
    lab.scaleup("--dry-run").exits(0).says("+ start  h1");
    assert!(!lab.runs_etcd("h1"), "a look must not wake the daemon");
    lab.scaleup("--yes").exits(0);
    assert_cluster(&lab, "h1");
}

#[test]
fn a_localhost_container_is_started_and_then_taken_over_by_a_unit_to_grow() {
    let lab = Lab::boot("h1 h2");
    lab.install("h1 h2", Docker, ETCD);
    DOCKER.run(&lab, "h1", &[]);
    lab.await_serving("h1", PLAIN_LOCALHOST);
    lab.etcdctl_near("h1", PLAIN_LOCALHOST, "put kept yes").exits(0);
    lab.on("h1", "docker stop store");
    lab.inventory("h1", "");
    lab.scaleup("--yes").exits(0).says("+ start  h1");

    lab.inventory("h1", "h2");
    lab.insert_task("convert.yml", "Reach it from the new members", "- fail: {msg: not this time}");
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("not this time").never_says("while cleaning up");
    lab.etcdctl_near("h1", PLAIN_LOCALHOST, "get kept").exits(0).says("yes");
    assert!(DOCKER.is_running(&lab, "h1"));

    lab.scaleup("--yes").exits(0).says("etcd_container.service takes over from the container docker:store");
    lab.fetch_client_cert();
    lab.assert_voters("h1=default h2");
    lab.etcdctl("h2", "get kept").exits(0).says("yes");
    lab.assert_survives_reboot("h1");
    assert!(!DOCKER.is_running(&lab, "h1"));
}

#[test]
fn a_container_whose_data_cannot_be_seen_is_not_blank() {
    let lab = Lab::boot("h1");
    Compose { volume: "", ..DOCKER }.seed(&lab, "h1");
    lab.inventory("h1", "");
    let assert_unknown = |complaint: &str| {
        lab.scaleup("--yes").exits(3).says(complaint).never_says("+ create");
        assert_eq!(lab.on("h1", "ls -d /etc/etcd 2>/dev/null || true"), "");
    };

    lab.on("h1", "docker stop store");
    assert_unknown("Run `docker start store`");
    lab.on("h1", "docker start store");
    lab.await_serving("h1", &endpoint("h1"));
    lab.scaleup("--yes").exits(0).says("Nothing to do");
    assert_cluster(&lab, "h1");

    // The container is gone but its volume remains, as after `docker compose down`.
    lab.on("h1", "docker rm --force store");
    DOCKER.seed(&lab, "h1");
    lab.on("h1", "docker rm --force store");
    assert_unknown("/var/lib/docker/volumes/data/_data holds etcd data");

    // Nothing in this container's command shows that it starts etcd.
    let copy = "cp -a /var/lib/docker/volumes/data/_data /srv/copy; mv /var/lib/docker/volumes/data/_data/member /root";
    lab.on("h1", &format!("{copy}; docker create --name odd --volume /srv/copy:/data {} /start", image(ETCD)));
    assert_unknown("/srv/copy holds etcd data");
    lab.on("h1", "docker rm odd");

    // An etcd with the package's default config takes the ports of a stopped container.
    DOCKER.seed(&lab, "h1");
    lab.on("h1", "docker stop store");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    assert_unknown("the docker container store is on the same ports");
    lab.on("h1", "systemctl disable --now etcd; docker start store");
    lab.await_serving("h1", &endpoint("h1"));
    lab.scaleup("--yes").exits(0).says("Nothing to do");
    assert_cluster(&lab, "h1");
}
