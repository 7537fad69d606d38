//! The inventory variables that scaleup reads. In each list the first name that is set wins.

use crate::input::Origin;
use crate::problem::Problem;
use crate::wording::near_miss;

pub type Names = &'static [&'static str];

macro_rules! variables {
    ($($constant:ident = $($name:literal)|+;)*) => {
        $(pub const $constant: Names = &[$($name),+];)*
        const ALL: Names = &[$($($name),+),*];
    };
}

variables! {
    CLUSTER_NAME = "etcd_cluster_name";
    RUNTIME = "etcd_runtime";
    DEPLOYMENT_TYPE = "etcd_deployment_type";
    CONTAINERIZED = "containerized";
    VERSION = "etcd_version";
    IMAGE = "etcd_image" | "osm_etcd_image";
    ARCHIVE = "etcd_archive";
    ARCHIVE_CHECKSUM = "etcd_archive_checksum";
    NAME = "etcd_hostname" | "etcd_member_name" | "openshift_hostname";
    IP = "etcd_ip" | "ip" | "openshift_ip";
    ACCESS_ADDRESS = "etcd_access_address" | "access_ip";
    CLIENT_PORT = "etcd_client_port";
    PEER_PORT = "etcd_peer_port";
    DATA_DIR = "etcd_data_dir";
    CONF_DIR = "etcd_conf_dir";
    SETTINGS = "etcd_settings";
    HEARTBEAT_INTERVAL = "etcd_heartbeat_interval";
    ELECTION_TIMEOUT = "etcd_election_timeout";
    SNAPSHOT_COUNT = "etcd_snapshot_count";
    QUOTA_BACKEND_BYTES = "etcd_quota_backend_bytes";
    MAX_REQUEST_BYTES = "etcd_max_request_bytes";
    COMPACTION_RETENTION = "etcd_compaction_retention";
    METRICS = "etcd_metrics";
    METRICS_PORT = "etcd_metrics_port";
    LISTEN_METRICS_URLS = "etcd_listen_metrics_urls";
    LOG_LEVEL = "etcd_log_level";
    MAX_SNAPSHOTS = "etcd_max_snapshots";
    MAX_WALS = "etcd_max_wals";
    TLS_CIPHER_SUITES = "etcd_tls_cipher_suites";
    EXTRA_VARS = "etcd_extra_vars";
    EVENTS_DATA_DIR = "etcd_events_data_dir";
    EVENTS_ACCESS_ADDRESS = "etcd_events_access_address";
    EVENTS_CLUSTER = "etcd_events_cluster_enabled";
    TLS = "etcd_tls";
    DISCOVERY_SRV = "etcd_discovery_srv";
    BOOTSTRAP_MANIFESTS = "etcd_bootstrap_manifests";
    BOOTSTRAP_CONFIGS = "etcd_bootstrap_configs";
    CA_CERT_FILE = "etcd_ca_cert_file";
    CA_KEY_FILE = "etcd_ca_key_file";
    CERTS_DIR = "etcd_certs_dir";
    CERT_ALT_NAMES = "etcd_cert_alt_names";
    CERT_ALT_IPS = "etcd_cert_alt_ips";
    AUTH = "etcd_auth";
    USERS = "etcd_users";
    ROOT_PASSWORD = "etcd_root_password";
    ROOT_CERT_FILE = "etcd_root_cert_file";
    ROOT_KEY_FILE = "etcd_root_key_file";
    BACKUP_TO = "etcd_backup_to";
    BACKUP_RECIPIENTS = "etcd_backup_recipients";
    BACKUP_IDENTITY_FILE = "etcd_backup_identity_file";
    BACKUP_ENCRYPT = "etcd_backup_encrypt";
    BACKUP_KEEP = "etcd_backup_keep";
    AUTOPILOT_GRACE = "etcd_autopilot_grace";
    AUTOPILOT_NOTIFY_COMMAND = "etcd_autopilot_notify_command";
    GUARD_IMAGE = "etcd_guard_image";
    GUARD_NAMESPACE = "etcd_guard_namespace";
    GUARD_NODE = "etcd_guard_node";
    MANAGE_FIREWALL = "etcd_manage_firewall";
    MANAGEMENT_STATE = "etcd_management_state";
    CLIENT_MANAGED = "etcd_client_managed";
    CLIENT_LIST_ALL = "etcd_client_list_all";
    CLIENT_USER = "etcd_client_user";
    CLIENT_TEMPLATE = "etcd_client_template";
    CLIENT_CONFIG_FILE = "etcd_client_config_file";
    CLIENT_CA_FILE = "etcd_client_ca_file";
    CLIENT_CERT_FILE = "etcd_client_cert_file";
    CLIENT_KEY_FILE = "etcd_client_key_file";
    CLIENT_RELOAD_COMMAND = "etcd_client_reload_command";
    CLIENT_HEALTH_COMMAND = "etcd_client_health_command";
    CLIENT_HEALTH_TIMEOUT = "etcd_client_health_timeout";
    SSH_HOST = "ansible_ssh_host" | "ansible_host";
    SSH_PORT = "ansible_ssh_port" | "ansible_port";
    SSH_USER = "ansible_ssh_user" | "ansible_user";
    SSH_KEY_FILE = "ansible_ssh_private_key_file" | "ansible_private_key_file";
    SSH_PASSWORD = "ansible_ssh_password" | "ansible_ssh_pass" | "ansible_password";
    SSH_HOST_KEY_CHECKING = "ansible_ssh_host_key_checking" | "ansible_host_key_checking";
    SSH_ARGS = "ansible_ssh_args";
    SSH_COMMON_ARGS = "ansible_ssh_common_args";
    SSH_EXTRA_ARGS = "ansible_ssh_extra_args";
    CONNECTION = "ansible_connection";
    BECOME = "ansible_become";
    BECOME_PASSWORD = "ansible_sudo_pass" | "ansible_become_pass" | "ansible_become_password";
    BECOME_METHOD = "ansible_become_method";
}

/// Warns of unknown variables whose names are close to one that scaleup reads. Other names get no warning, since
/// inventories are shared with other tools.
pub fn near_misses<'a>(names: impl Iterator<Item = (&'a str, &'a Origin)>) -> impl Iterator<Item = Problem> {
    names.filter(|(name, _)| !ALL.contains(name)).filter_map(|(name, origin)| {
        let is_candidate = |known: &&str| {
            known.starts_with("etcd_") || known.starts_with("ansible_") && known.eq_ignore_ascii_case(name)
        };
        let guess = near_miss(name, ALL.iter().copied().filter(is_candidate))?;
        Some(Problem::new(format!("scaleup does not use the variable {name}; did you mean {guess}?")).at(origin))
    })
}
