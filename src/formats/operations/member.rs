//! The variable `member` of playbooks and templates.

use serde::Serialize;

use crate::etcd::{Settings, Url, Version};
use crate::model::env_file::Variables;
use crate::model::{ConfigFormat, Firewall, Runtime};
use crate::plan::{Endpoint, MemberConfig, Opening, Tls};

#[derive(Serialize)]
#[serde(remote = "MemberConfig")]
struct MemberConfigV1 {
    host: String,
    name: String,
    runtime: Runtime,
    version: Version,
    image: Option<String>,
    engine: Option<String>,
    program: Option<String>,
    user: Option<String>,
    unit: String,
    inherits_unit: bool,
    config_file: String,
    config_format: ConfigFormat,
    conf_dir: String,
    data_dir: String,
    client: Endpoint,
    peer: Endpoint,
    settings: Settings,
    other_variables: Variables,
}

#[derive(Serialize)]
#[serde(remote = "Endpoint")]
struct EndpointV1 {
    url: Url,
    listen_urls: Vec<String>,
    advertise_urls: Vec<String>,
    tls: Option<Tls>,
}

#[derive(Serialize)]
#[serde(remote = "Tls")]
struct TlsV1 {
    cert_file: String,
    key_file: String,
    trusted_ca_file: Option<String>,
    client_cert_auth: bool,
}

#[derive(Serialize)]
#[serde(remote = "Opening")]
struct OpeningV1 {
    kind: Firewall,
    ports: [u16; 2],
}

printed_as! {
    MemberConfig: MemberConfigV1,
    Endpoint: EndpointV1,
    Tls: TlsV1,
    Opening: OpeningV1,
}
