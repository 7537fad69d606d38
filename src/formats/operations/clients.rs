//! The operations on clients and on etcd's users, and the members as a client's template sees them.

use serde::Serialize;

use crate::address::Address;
use crate::etcd::Url;
use crate::model::clients::{ProgramKind, StoredEtcdChange};
use crate::plan::{AuthSwitch, ClientUpdate, DeferredClient, KubeadmUpdate, UserChange, UserChanges};
use crate::spec::ListedMember;

#[derive(Serialize)]
#[serde(remote = "ClientUpdate")]
struct ClientUpdateV1 {
    program: ProgramKind,
    file: String,
    endpoints_before: Vec<String>,
    endpoints: Vec<String>,
    changes_list: bool,
    adds_ca: bool,
    drops_ca: bool,
    issues_certificate: bool,
    adds_tls_settings: bool,
    uses_tls: Option<bool>,
    login: Option<String>,
    removes_login: bool,
    is_running: bool,
    restarts: bool,
    reloads: bool,
    unpauses: bool,
    resumes: bool,
}

#[derive(Serialize)]
#[serde(remote = "DeferredClient")]
struct DeferredClientV1 {
    host: String,
    program: ProgramKind,
    why: String,
}

#[derive(Serialize)]
#[serde(remote = "KubeadmUpdate")]
struct KubeadmUpdateV1 {
    becomes_external: bool,
    #[serde(flatten)]
    change: StoredEtcdChange,
}

#[derive(Serialize)]
#[serde(remote = "StoredEtcdChange")]
struct StoredEtcdChangeV1 {
    endpoints: Vec<String>,
    image_repository: Option<String>,
    image_tag: Option<String>,
}

#[derive(Serialize)]
#[serde(remote = "ListedMember")]
struct ListedMemberV1 {
    host: String,
    url: Url,
    address: Address,
    port: u16,
}

#[derive(Serialize)]
#[serde(remote = "UserChanges")]
struct UserChangesV1 {
    users: Vec<UserChange>,
}

#[derive(Serialize)]
#[serde(remote = "UserChange")]
struct UserChangeV1 {
    name: String,
    is_new: bool,
    sets_password: bool,
    roles: Vec<String>,
    grants: Vec<String>,
}

#[derive(Serialize)]
#[serde(remote = "AuthSwitch")]
struct AuthSwitchV1 {
    enables: bool,
}

printed_as! {
    ClientUpdate: ClientUpdateV1,
    DeferredClient: DeferredClientV1,
    KubeadmUpdate: KubeadmUpdateV1,
    StoredEtcdChange: StoredEtcdChangeV1,
    ListedMember: ListedMemberV1,
    UserChanges: UserChangesV1,
    UserChange: UserChangeV1,
    AuthSwitch: AuthSwitchV1,
}
