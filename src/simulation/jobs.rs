//! The jobs that are simulated.

use crate::model::CaRotation;
use std::io::Write;

use super::etcd::state::Command as LogCommand;
use super::host::client_scripts::CLIENT_CONFIG;
use super::host::machine::{DATA_DIR, Machine};
pub use super::moves::*;
use super::scenario::{Command, Job};
use super::world::World;
use crate::etcd::{Role, Version};
use crate::spec::{Goal, Maintenance, RunOptions, SnapshotFile};

pub const THREE: &[usize] = &[1, 2, 3];
pub const CURRENT: &str = "3.6.17";
const PREVIOUS: &str = "3.5.36";
/// With etcd's own check of membership changes off, only scaleup's stands between a mistake and a lost quorum.
pub const PLAIN: &str = "etcd_tls=false\netcd_settings={'strict-reconfig-check': False}";
pub const TLS: &str = "etcd_tls=true";

/// Returns five hosts, of which `members` run a cluster that scaleup has created.
pub fn cluster(members: &[usize], version: &str, variables: &str) -> World {
    let command = Command::new(members, &[], &format!("{variables}\netcd_version={version}"));
    command.with(RunOptions { bootstrap: true, ..RunOptions::default() }).apply_to(World::of_blank_hosts(5))
}

/// Returns three hosts, of which the first runs etcd as Debian's package sets it up: on localhost only.
fn debians_etcd(version: &str) -> World {
    let mut world = World::of_blank_hosts(3);
    world.machines[0].install(version);
    world.machines[0].is_enabled = true;
    world.start_etcd(0);
    world.wait(60);
    world.write();
    world
}

fn maintenance(maintenance: Maintenance) -> RunOptions {
    RunOptions { maintenance: Some(maintenance), ..RunOptions::default() }
}

fn certificate(machine: &Machine, role: Role) -> Option<std::sync::Arc<str>> {
    machine.tls_files(role).map(|files| files.chain)
}

fn trusted_cas(world: &World, host: usize) -> usize {
    let trusted = world.machines[host].tls_files(Role::Peer).and_then(|files| files.trusted);
    trusted.map_or(0, |pem| pem.matches("BEGIN CERTIFICATE").count())
}

fn until_version(job: Job, version: &'static str) -> Job {
    let version: Version = version.parse().unwrap();
    job.until_each(move |world, host| {
        let process = world.process(host);
        (process.version, process.state.version, process.state.downgrade)
            == (version, Some(version.without_patch()), None)
    })
}

fn until_new_certificates(job: Job) -> Job {
    let before = job.start.machines.clone();
    job.until_each(move |world, host| {
        Role::BOTH.iter().all(|role| certificate(&world.machines[host], *role) != certificate(&before[host], *role))
    })
}

pub fn create() -> Job {
    let command = Command::new(THREE, &[], &format!("{TLS}\netcd_version={CURRENT}"));
    Job::new(World::of_blank_hosts(3), command.with(RunOptions { bootstrap: true, ..RunOptions::default() }))
}

pub fn convert_and_grow() -> Job {
    Job::new(debians_etcd(CURRENT), Command::new(THREE, &[], ""))
}

pub fn grow_without_learners() -> Job {
    Job::new(cluster(&[1], "3.3.15", PLAIN), Command::new(THREE, &[], PLAIN))
}

pub fn shrink_to_one() -> Job {
    let mut world = cluster(THREE, CURRENT, PLAIN);
    world.checks.is_client_idle = true;
    Job::new(world, Command::new(&[3], &[1, 2], PLAIN))
}

pub fn replace_a_dead_host() -> Job {
    let mut world = cluster(THREE, CURRENT, PLAIN);
    world.power_off(0);
    world.wait(60);
    Job::new(world, Command::new(&[2, 3, 4], &[1], PLAIN))
}

/// The inventory also lists a second cluster, on the last host. It must not be touched.
pub fn replace_a_host_beside_another_cluster() -> Job {
    let mut world = cluster(THREE, CURRENT, PLAIN);
    world.checks.originals.push(4);
    let other = Command::new(&[5], &[], &format!("{PLAIN}\netcd_version={CURRENT}"));
    let mut world = other.apply_to(world);
    let (pid, others_cluster) = (world.process(4).pid, world.process(4).cluster);
    world.checks.replaced_cluster = Some(others_cluster);
    world.power_off(0);
    world.wait(60);
    let named = format!("{PLAIN}\netcd_cluster_name=a\n[etcd]\nh5 ansible_host=192.0.2.5 etcd_cluster_name=b");
    Job::new(world, Command::new(&[2, 3, 4], &[1], &named))
        .until_each(move |world, _| world.process(4).pid == pid && world.process(4).state.members.len() == 1)
}

pub fn replace_a_healthy_host() -> Job {
    Job::new(cluster(THREE, CURRENT, TLS), Command::new(&[2, 3, 4], &[1], TLS))
}

pub fn start_stopped_members() -> Job {
    let mut world = cluster(THREE, CURRENT, PLAIN);
    [0, 1].into_iter().for_each(|host| world.stop_etcd(host));
    world.wait(60);
    Job::new(world, Command::new(THREE, &[], PLAIN))
}

pub fn rebuild_an_emptied_member() -> Job {
    let mut world = cluster(THREE, CURRENT, PLAIN);
    world.stop_etcd(1);
    world.machines[1].data.remove(DATA_DIR);
    world.wait(60);
    Job::new(world, Command::new(THREE, &[], PLAIN))
}

pub fn rebuild_a_member_with_wrong_data() -> Job {
    let mut world = cluster(THREE, CURRENT, PLAIN);
    world.machines[0].member_data_mut().has_wrong_value = true;
    let options = RunOptions { replace: ["h1".into()].into(), ..RunOptions::default() };
    Job::new(world, Command::new(THREE, &[], PLAIN).with(options))
}

/// Of five members, the first lags, and the last three are gone. Only the second has the last writes.
pub fn recover() -> Job {
    let mut world = cluster(&[1, 2, 3, 4, 5], CURRENT, PLAIN);
    world.stop_etcd(0);
    world.wait(60);
    world.write();
    [1, 2, 3, 4].into_iter().for_each(|host| world.power_off(host));
    world.start_etcd(0);
    world.power_on(1);
    world.wait(60);
    let assume_dead = ["h3", "h4", "h5"].map(str::to_owned).into();
    let options = RunOptions { goal: Goal::Recover, assume_dead, ..RunOptions::default() };
    Job::new(world, Command::new(&[1, 2], &[3, 4, 5], PLAIN).with(options))
}

pub fn restore() -> Job {
    let mut world = cluster(THREE, CURRENT, PLAIN);
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&world.take_snapshot(0)).unwrap();
    let in_snapshot = world.process(0).state.keys.writes.clone();
    world.write();
    world.checks.replaced_cluster = Some(world.process(0).cluster);
    let goal = Goal::Restore(Box::new(SnapshotFile::open(file.path()).unwrap()));
    let command = Command::new(THREE, &[], PLAIN).with(RunOptions { goal, ..RunOptions::default() });
    Job::new(world, command).until_each(move |world, host| {
        let process = world.process(host);
        let is_restored = Some(process.cluster) != world.checks.replaced_cluster;
        file.path().exists() && is_restored && process.state.keys.writes.starts_with(&in_snapshot)
    })
}

pub fn change_a_setting() -> Job {
    let command = Command::new(THREE, &[], "etcd_settings={'snapshot-count': 5000}");
    Job::new(cluster(THREE, CURRENT, PLAIN), command)
        .until_each(|world, host| world.process(host).settings.get("snapshot-count") == Some("5000"))
}

pub fn restart_a_sole_member() -> Job {
    let world = cluster(&[1], CURRENT, PLAIN);
    let pid = world.process(0).pid;
    Job::new(world, Command::new(&[1], &[], PLAIN).with(maintenance(Maintenance::Restart)))
        .until_each(move |world, host| world.process(host).pid != pid)
}

pub fn upgrade() -> Job {
    let command = Command::new(THREE, &[], &format!("{PLAIN}\netcd_version={CURRENT}"));
    until_version(Job::new(cluster(THREE, PREVIOUS, PLAIN), command), CURRENT)
}

pub fn downgrade() -> Job {
    let command = Command::new(THREE, &[], &format!("{PLAIN}\netcd_version={PREVIOUS}"));
    until_version(Job::new(cluster(THREE, CURRENT, PLAIN), command), PREVIOUS)
}

pub fn free_space() -> Job {
    let mut world = cluster(THREE, CURRENT, PLAIN);
    let leader = world.leaders()[0];
    world.commit(leader, LogCommand::SetNoSpaceAlarm(Some(world.process(leader).id)));
    world.machines[..3].iter_mut().for_each(|machine| machine.member_data_mut().free_bytes = 2 << 30);
    Job::new(world, Command::new(THREE, &[], PLAIN).with(maintenance(Maintenance::Defrag { compacts: false })))
        .until_each(|world, host| {
            world.machines[host].member_data().free_bytes == 0 && world.process(host).state.no_space_alarm.is_none()
        })
}

pub fn move_to_tls() -> Job {
    Job::new(cluster(THREE, CURRENT, PLAIN), Command::new(THREE, &[], TLS)).until_each(|world, host| {
        let process = world.process(host);
        process.listeners().all(|url| url.tls) && process.state.members[&process.id].peer_urls[0].starts_with("https")
    })
}

pub fn renew_certificates() -> Job {
    let command = Command::new(THREE, &[], TLS).with(maintenance(Maintenance::Renew(None)));
    until_new_certificates(Job::new(cluster(THREE, CURRENT, TLS), command))
}

pub fn rotate_the_ca() -> Job {
    let command = Command::new(THREE, &[], TLS).with(maintenance(Maintenance::RotateCa));
    let job = until_new_certificates(Job::new(cluster(THREE, CURRENT, TLS), command));
    Job { lasting_mark: Some(CaRotation::PATH), ..job }
}

pub fn drop_the_old_ca() -> Job {
    let rotation = rotate_the_ca();
    let command = Command::new(THREE, &[], TLS).with(maintenance(Maintenance::DropOldCa));
    Job::new(rotation.command.apply_to(rotation.start), command).until_each(|world, host| trusted_cas(world, host) == 1)
}

pub fn grow_with_a_new_ca() -> Job {
    let mut world = cluster(&[1], CURRENT, TLS);
    world.machines[0].files.retain(|path, _| !path.ends_with("ca.key"));
    Job::new(world, Command::new(&[1, 2], &[], TLS).with(RunOptions { new_ca: true, ..RunOptions::default() }))
}

pub fn turn_authentication_on() -> Job {
    let users = "etcd_users=[{'name': 'app', 'password': 'second', 'prefixes': ['/app/']}]";
    let command = Command::new(THREE, &[], &format!("{PLAIN}\netcd_auth=true\netcd_root_password=first\n{users}"));
    Job::new(cluster(THREE, CURRENT, PLAIN), command).until_each(|world, host| {
        let auth = &world.process(host).state.auth;
        auth.is_on && auth.users.get("app").is_some_and(|user| !user.roles.is_empty())
    })
}

pub fn move_a_member_under_its_client() -> Job {
    let mut world = cluster(&[1], CURRENT, PLAIN);
    world.machines[2].start_client("http://192.0.2.1:2379");
    let mut template = tempfile::NamedTempFile::new().unwrap();
    template.write_all(b"{{ endpoints | map(attribute='url') | join(',') }}").unwrap();
    let client = format!(
        "etcd_client_template={}\netcd_client_config_file={CLIENT_CONFIG}\netcd_client_reload_command=reload\n\
         etcd_client_health_command=check\n\
         [etcd_clients]\nh3 ansible_host=192.0.2.3",
        template.path().display()
    );
    Job::new(world, Command::new(&[2], &[1], &format!("{PLAIN}\n{client}"))).until_each(move |world, _| {
        template.path().exists() && world.machines[2].client_endpoints.as_deref() == Some("http://192.0.2.2:2379")
    })
}

/// Returns the job with a host whose etcd exits if a setting's value contains `part`, so that its first run fails.
fn rejecting(mut job: Job, host: usize, setting: &'static str, part: &'static str) -> Job {
    job.start.machines[host].rejected_setting = Some((setting, part));
    job
}

pub fn roll_back_a_join() -> Job {
    let job = Job::new(cluster(&[1], CURRENT, PLAIN), Command::new(&[1, 2], &[], PLAIN));
    rejecting(job, 1, "initial-cluster-state", "existing")
}

pub fn roll_back_a_join_without_learners() -> Job {
    let job = Job::new(cluster(&[1], "3.3.15", PLAIN), Command::new(&[1, 2], &[], PLAIN));
    rejecting(job, 1, "initial-cluster-state", "existing")
}

pub fn roll_back_a_conversion() -> Job {
    let job = Job::new(debians_etcd(CURRENT), Command::new(&[1, 2], &[], "etcd_tls=false"));
    rejecting(job, 0, "initial-advertise-peer-urls", "192.0.2.1")
}

pub fn roll_back_a_setting() -> Job {
    rejecting(change_a_setting(), 1, "snapshot-count", "5000")
}
