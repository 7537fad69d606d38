//! Asks a running Patroni for its state, through its REST API.

use serde_json::Value;

use crate::etcd::ConnectError;
use crate::host::Host;
use crate::model::clients::{
    DEFAULT_LOOP_WAIT, DEFAULT_RETRY_TIMEOUT, DEFAULT_TTL, PatroniReport, PatroniState, Program, is_paused_by_scaleup,
};
use crate::ssh::DialError;

impl Host {
    /// `now` is the current Unix time by the host's clock.
    pub async fn ask_patroni(&self, program: &Program, now: i64) -> PatroniState {
        let (status, settings) =
            tokio::join!(self.ask_client(program, "/patroni"), self.ask_client(program, "/config"));
        let status: Value = match status {
            Ok((200, body)) => serde_json::from_slice(&body).unwrap_or_default(),
            Ok((code, _)) => return PatroniState::Unknown(format!("its REST API answers with status {code}")),
            Err(ConnectError::Dial(DialError::Refused)) => return PatroniState::NotListening,
            Err(error) => return PatroniState::Unknown(format!("its REST API can't be queried: {error}")),
        };
        let Some(version) = status["patroni"]["version"].as_str() else {
            return PatroniState::Unknown("the service on the port of its REST API is not Patroni".into());
        };
        // A Patroni that is cut off from etcd can't give its cluster's settings.
        let settings: Value =
            settings.ok().and_then(|(_, body)| serde_json::from_slice(&body).ok()).unwrap_or_default();
        let seconds = |key: &str, default: u64| settings[key].as_u64().unwrap_or(default);
        let time_limit =
            seconds("loop_wait", DEFAULT_LOOP_WAIT).saturating_add(seconds("retry_timeout", DEFAULT_RETRY_TIMEOUT));
        let (last_read, sees_leader) = (status["dcs_last_seen"].as_i64(), status["cluster_unlocked"] != true);
        PatroniState::Answers(PatroniReport {
            version: version.split('.').map_while(|part| part.parse().ok()).collect(),
            is_primary: status["role"] == "primary" || status["role"] == "master",
            is_paused: status["pause"] == true,
            is_paused_by_scaleup: is_paused_by_scaleup(&settings),
            sees_leader,
            last_read,
            reaches_etcd: last_read.map_or(sees_leader, |at| at.saturating_add_unsigned(time_limit) >= now),
            longest_cycle: time_limit,
            discovery_interval: seconds("ttl", DEFAULT_TTL).saturating_mul(10),
        })
    }
}
