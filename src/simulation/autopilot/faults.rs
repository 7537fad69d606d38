//! The faults that a day may bring, each with what autopilot must do about it.

use std::time::Duration;

use tokio::time::sleep;

use super::day::{Fault, Running, Verdict, require};
use super::{GRACE, command};
use crate::simulation::host::machine::DATA_DIR;
use crate::simulation::jobs::CURRENT;
use crate::simulation::world::World;

macro_rules! faults {
    ($($fault:ident),+ $(,)?) => {
        pub const FAULTS: &[(&str, Fault)] = &[$((stringify!($fault), |day| Box::pin($fault(day)))),+];
    };
}

faults!(
    a_member_stops,
    every_member_stops,
    a_member_is_emptied,
    a_member_has_wrong_data,
    a_host_dies,
    a_host_is_cut_off,
    as_many_fail_as_quorum_allows,
    a_host_and_then_its_spare_die,
    a_host_flaps,
    a_unit_is_disabled,
    most_hosts_die,
    autopilot_is_on_the_minoritys_side,
    the_cluster_is_unmanaged,
    the_inventory_was_edited,
    a_member_keeps_stopping,
    autopilot_is_killed_in_a_repair,
    a_host_reboots_in_a_repair,
);

/// A repair takes about this long on the simulation's clock.
const REPAIR_TIME: Duration = Duration::from_secs(8);

fn empty(world: &mut World, host: usize) {
    world.stop_etcd(host);
    world.machines[host].data.remove(DATA_DIR);
}

/// Empties a member, gives it wrong data, or powers its host off.
fn ruin(day: &Running<'_>, host: usize) {
    match day.random.borrow_mut().u8(..3) {
        0 => day.strike(|world| empty(world, host)),
        1 => day.strike(|world| world.machines[host].member_data_mut().has_wrong_value = true),
        _ => day.strike(|world| world.power_off(host)),
    }
}

async fn a_member_stops(day: &Running<'_>) -> Verdict {
    let host = day.voters()[0];
    day.strike(|world| world.stop_etcd(host));
    day.expect_repair().await?;
    require(day.count("remove:") == 0, "it rebuilt a member that only needed a start")
}

async fn every_member_stops(day: &Running<'_>) -> Verdict {
    let hosts = day.voters();
    day.strike(|world| hosts.iter().for_each(|host| world.stop_etcd(*host)));
    day.expect_repair().await
}

async fn a_member_is_emptied(day: &Running<'_>) -> Verdict {
    let host = day.voters()[0];
    day.strike(|world| empty(world, host));
    day.expect_repair().await
}

async fn a_member_has_wrong_data(day: &Running<'_>) -> Verdict {
    let host = day.voters()[0];
    day.strike(|world| world.machines[host].member_data_mut().has_wrong_value = true);
    day.expect_repair().await
}

async fn a_host_dies(day: &Running<'_>) -> Verdict {
    let host = day.voters()[0];
    day.strike(|world| world.power_off(host));
    day.expect_repair().await
}

async fn a_host_is_cut_off(day: &Running<'_>) -> Verdict {
    let host = day.voters()[0];
    day.strike(|world| world.machines[host].side = 1);
    day.expect_repair().await?;
    // When the host is back, the spare stays until a person says otherwise.
    day.strike(|world| world.machines[host].side = 0);
    day.expect_only_alarm("is not a member").await
}

async fn as_many_fail_as_quorum_allows(day: &Running<'_>) -> Verdict {
    day.voters().into_iter().take(day.members.len() / 2).for_each(|host| ruin(day, host));
    day.expect_repair().await
}

async fn a_host_and_then_its_spare_die(day: &Running<'_>) -> Verdict {
    a_host_dies(day).await?;
    let spare = day.voters().into_iter().max().unwrap();
    day.strike(|world| world.power_off(spare));
    day.expect_repair().await?;
    let host = day.voters()[0];
    day.strike(|world| world.power_off(host));
    day.expect_only_alarm("no_spare").await
}

async fn a_host_flaps(day: &Running<'_>) -> Verdict {
    let host = day.voters()[0];
    let flapping = async {
        for _ in 0..3 {
            day.strike(|world| world.power_off(host));
            sleep(day.up_to(GRACE * 3 / 4)).await;
            day.strike(|world| world.power_on(host));
            sleep(GRACE / 2).await;
        }
    };
    tokio::join!(day.autopilot(3 * GRACE), flapping);
    require(day.changes() == 0, "it acted on a host that was never down for the grace period")
}

async fn a_unit_is_disabled(day: &Running<'_>) -> Verdict {
    let host = day.voters()[0];
    day.strike(|world| {
        world.stop_etcd(host);
        world.machines[host].is_enabled = false;
    });
    day.expect_only_alarm("disabled").await
}

async fn most_hosts_die(day: &Running<'_>) -> Verdict {
    let hosts = day.voters();
    day.strike(|world| hosts[day.members.len() / 2..].iter().for_each(|host| world.power_off(*host)));
    day.expect_only_alarm("has quorum").await
}

async fn autopilot_is_on_the_minoritys_side(day: &Running<'_>) -> Verdict {
    let hosts = day.voters();
    day.strike(|world| {
        hosts[day.members.len() / 2..].iter().for_each(|host| world.machines[*host].side = 1);
        world.stop_etcd(hosts[0]);
    });
    day.expect_only_alarm("minority").await
}

async fn the_cluster_is_unmanaged(day: &Running<'_>) -> Verdict {
    day.command.replace(command(&day.members, "etcd_management_state=unmanaged"));
    ruin(day, day.voters()[0]);
    day.expect_only_alarm("unmanaged").await?;
    day.command.replace(command(&day.members, ""));
    day.expect_repair().await
}

async fn the_inventory_was_edited(day: &Running<'_>) -> Verdict {
    let added = day.members.len() + 3;
    let edits =
        format!("etcd_version=3.7.4\netcd_snapshot_count=77\n[new_etcd]\nh{added} ansible_host=192.0.2.{added}");
    day.command.replace(command(&day.members, &edits));
    ruin(day, day.voters()[0]);
    day.expect_repair().await?;
    let world = day.world();
    let is_edited = |host: &usize| {
        let process = world.process(*host);
        process.version.to_string() != CURRENT
            || process.settings.get("snapshot-count") == Some("77")
            || *host == added - 1
    };
    require(!day.voters().iter().any(is_edited), "it applied an edit of the inventory")
}

/// Each repair is made by a new autopilot, so the count must come from the hosts.
async fn a_member_keeps_stopping(day: &Running<'_>) -> Verdict {
    for _ in 0..3 {
        a_member_stops(day).await?;
    }
    let host = day.voters()[0];
    day.strike(|world| world.stop_etcd(host));
    day.expect_only_alarm("too_many_tries").await
}

async fn autopilot_is_killed_in_a_repair(day: &Running<'_>) -> Verdict {
    ruin(day, day.voters()[0]);
    let killing = async {
        day.await_repair().await;
        // Most of a repair's steps are in its first moments, and the rest of it is waiting.
        sleep(day.up_to(day.up_to(day.up_to(REPAIR_TIME)))).await;
    };
    tokio::select! {
        biased;
        () = killing => {}
        () = day.autopilot(10 * GRACE) => {}
    }
    sleep(REPAIR_TIME).await;
    if day.check_full_strength().is_ok() { Ok(()) } else { day.expect_repair().await }
}

async fn a_host_reboots_in_a_repair(day: &Running<'_>) -> Verdict {
    let hosts = day.voters();
    ruin(day, hosts[0]);
    let mut candidates: Vec<usize> = hosts.iter().copied().chain([day.members.len()]).collect();
    candidates.retain(|host| day.world().machines[*host].is_on);
    let victim = candidates[day.random.borrow_mut().usize(..candidates.len())];
    let rebooting = async {
        day.await_repair().await;
        sleep(day.up_to(day.up_to(day.up_to(REPAIR_TIME)))).await;
        day.strike(|world| world.power_off(victim));
        sleep(GRACE / 3).await;
        day.strike(|world| world.power_on(victim));
        sleep(REPAIR_TIME).await;
    };
    tokio::join!(day.autopilot(8 * GRACE), rebooting);
    day.check_full_strength()
}
