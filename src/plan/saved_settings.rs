//! What a blank host that is restored onto gets from the file beside the snapshot.

use super::Planner;
use crate::etcd::{ClusterFile, Role, Settings, Url, settings};
use crate::host::path::beneath;
use crate::problem::Problem;
use crate::spec::{Goal, Wish};

impl<'a> Planner<'a> {
    pub(super) fn cluster_file(&self) -> Option<&'a ClusterFile> {
        if let Goal::Restore(file) = &self.wish.orders.goal { file.cluster_file.as_deref() } else { None }
    }

    fn all_saved_settings(&self) -> Settings {
        self.cluster_file().and_then(|file| file.settings.clone()).unwrap_or_default()
    }

    /// The inventory, with the saved ports and TLS wherever it is silent.
    pub(super) fn wish_as_saved(&self) -> Wish {
        let saved = self.all_saved_settings();
        let port = |role: Role| Some(saved.advertised(role).into_iter().find(|url| url.address.is_routable())?.port);
        let mut wish = Wish { tls: self.wish.tls.or_else(|| self.cluster_file()?.has_tls), ..self.wish.clone() };
        for member in wish.members.values_mut() {
            member.client_port = member.client_port.or(port(Role::Client));
            member.peer_port = member.peer_port.or(port(Role::Peer));
        }
        wish
    }

    /// A setting that names a file of the old host would point at nothing here. A folder for the log is simply made.
    pub(super) fn saved_settings(&mut self) -> Settings {
        let all = self.all_saved_settings();
        let is_in_data_dir = |log: &str| all.get("data-dir").is_some_and(|data| beneath(log, data).is_some());
        let saved = all.filtered(|key, value| {
            settings::is_carried_over(key)
                && !settings::is_for_first_start(key)
                && !(key == "wal-dir" && is_in_data_dir(value))
        });
        let names_a_file = |key: &str, value: &str| {
            key != "wal-dir" && (key.ends_with("-file") || value.starts_with('/') || value.contains("key="))
        };
        let left_out = saved.filtered(|key, value| {
            names_a_file(key, value) && self.wish.members.values().all(|host| host.settings.get(key).is_none())
        });
        for (key, _) in left_out.iter() {
            let problem =
                Problem::new(format!("the saved setting {key} is not used, as it names a file on the old host"));
            self.warn(problem.remedy("Give it in etcd_settings, if these hosts have what it needs."));
        }
        saved.filtered(|key, value| !names_a_file(key, value))
    }

    /// The saved listeners for clients. One on a second network is left out, since nothing says which that is here.
    pub(super) fn saved_listeners(&mut self) -> Settings {
        let (saved, key) = (self.all_saved_settings(), Role::Client.listen_key());
        let mut main_urls =
            [saved.listeners(Role::Peer), saved.advertised(Role::Peer), saved.advertised(Role::Client)].concat();
        main_urls.retain(|url| url.address.is_routable());
        let is_on_second_network = |text: &&str| {
            text.parse::<Url>()
                .is_ok_and(|url| url.address.is_routable() && main_urls.iter().all(|main| main.address != url.address))
        };
        let (left_out, kept): (Vec<&str>, Vec<&str>) =
            saved.get(key).into_iter().flat_map(|list| list.split(',')).partition(is_on_second_network);
        for text in left_out {
            let cause = format!("the saved listener {text} is not used, as it was on a second network of the old host");
            self.warn(Problem::new(cause).remedy(format!("Add it to {key} in each member's config afterwards.")));
        }
        let mut listeners = Settings::default();
        if !kept.is_empty() {
            listeners.set(key, kept.join(","));
        }
        listeners
    }
}
