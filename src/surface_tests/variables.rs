//! The inventory's groups and variables. An unknown one is no error, so each is judged by its effect.

use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{pinned, spec_of};
use crate::etcd::Role;
use crate::model::clients::ProgramKind;
use crate::pki;
use crate::pki::{Authority, Identity, Request, Usage, to_pem};
use crate::spec::{Access, ClientSpec, ListedMember, MemberSpec, PdbSpec, RuntimeSpec, SiteFile};

#[test]
fn each_group_asks_for_what_it_did() {
    for (words, outcome) in pinned::table("groups.txt") {
        let (_, spec) = spec_of(&words.replace(' ', "\n"));
        let members = |is_so: fn(&MemberSpec) -> bool| -> Vec<&String> {
            spec.members.iter().filter(|(_, member)| is_so(member)).map(|(name, _)| name).collect()
        };
        let asked = json!({
            "wanted": members(|_| true),
            "only_new": members(|member| member.is_only_new),
            "broken": members(|member| member.is_broken),
            "leaving": spec.leaving.keys().collect::<Vec<_>>(),
            "bootstrap": spec.bootstrap_host(),
            "clients": spec.clients.keys().collect::<Vec<_>>(),
        });
        pinned::assert_keeps(&words, &outcome.parse().unwrap(), &asked);
    }
}

#[test]
fn each_variable_asks_for_what_it_did() {
    let folder = tempfile::tempdir().unwrap();
    write_files(folder.path());
    let placed = |text: &str| text.replace("FILES", folder.path().to_str().unwrap());
    for (variables, outcome) in pinned::table("variables.txt") {
        pinned::assert_keeps(&variables, &placed(&outcome).parse().unwrap(), &asked_by(&placed(&variables)));
    }
}

fn write_files(folder: &Path) {
    let write = |name: &str, content: &[u8]| {
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.join(name), content).unwrap();
    };
    let authority = Authority::generate(pki::now()).unwrap();
    write("certs/ca.crt", to_pem(std::slice::from_ref(&authority.certificate)).as_bytes());
    write("ca.key", authority.key.expose_pem());
    for name in ["server", "peer"] {
        let request = Request { common_name: name.into(), usages: vec![Usage::Client], ..Request::default() };
        let identity = authority.issue(&request, pki::now()).unwrap();
        write(&format!("certs/h/{name}.crt"), to_pem(&identity.chain).as_bytes());
        write(&format!("certs/h/{name}.key"), identity.key.expose_pem());
    }
    let template = "{{ inventory_hostname }}: {% for e in endpoints %}{{ e.host }} {{ e.url }} {{ e.address }} \
                    {{ e.port }}{% endfor %}";
    write("client.j2", template.as_bytes());
    ["etcd.tar.gz", "manifests/pod.yaml.j2", "configs/app.conf"].into_iter().for_each(|name| write(name, b"text"));
}

fn asked_by(variables: &str) -> Value {
    let (inventory, spec) = spec_of(&format!("[etcd]\nh {variables}\n[etcd_clients]\nh"));
    assert_eq!(spec.warnings, [], "{variables}");
    let (member, guard) = (&spec.members["h"], PdbSpec::read(&inventory, &spec).unwrap());
    let name = |identity: &Identity| identity.chain[0].common_name.clone();
    json!({
        "runtime": member.runtime.map(|runtime| match runtime {
            RuntimeSpec::Exactly(runtime) => runtime.name(),
            RuntimeSpec::AnyContainer => "any container",
        }),
        "moves": member.insists_on_runtime,
        "version": member.version,
        "image": member.image,
        "archive": member.archive.as_ref().map(|one| json!({ "place": one.place.to_string(), "sha256": one.sha256 })),
        "name": member.name,
        "ip": member.ip,
        "access_address": member.access_address,
        "client_port": member.client_port,
        "peer_port": member.peer_port,
        "data_dir": member.data_dir,
        "conf_dir": member.conf_dir,
        "settings": member.settings,
        "manages_firewall": member.manages_firewall,
        "alt_names": member.certificate_names,
        "certificates": member.certificates.as_ref().map(|supplied| json!({
            "server": supplied.identity(Role::Client).and_then(name),
            "peer": supplied.identity(Role::Peer).and_then(name),
            "cas": supplied.trust.len(),
        })),
        "tls": spec.tls,
        "ca": { "certificates": spec.authority.certificates.len(), "has_key": spec.authority.key.is_some() },
        "root": { "password": exposed(&spec.root.password), "name": spec.root.identity.as_ref().and_then(name) },
        "auth": spec.auth.is_on,
        "users": spec.auth.users.iter().map(|(name, user)| json!([name, exposed(&user.password), user.prefixes])).collect::<Value>(),
        "backup": spec.backup.as_ref().map(|backup| json!({
            "to": backup.location.to_string(),
            "recipients": backup.recipients.len(),
            "identity_file": backup.identity_file,
            "encrypts": backup.encrypts,
            "keep": [backup.keep.hourly, backup.keep.daily, backup.keep.weekly, backup.keep.changes.as_secs()],
        })),
        "discovery_srv": spec.bootstrap.discovery_srv,
        "is_unmanaged": spec.is_unmanaged,
        "guard": { "image": guard.image, "namespace": guard.namespace, "node": guard.nodes.get("h") },
        "pods": variables.contains("bootstrap").then(|| pods(variables)),
        "client": spec.clients.get("h").map(client),
        "ssh": ssh(&member.access),
    })
}

fn exposed(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret)
}

fn pods(variables: &str) -> Value {
    let (_, spec) = spec_of(&format!("[etcd]\nmember\n[bootstrap_etcd]\nh {variables}"));
    let names = |files: &[SiteFile]| files.iter().map(|file| file.name.clone()).collect::<Vec<_>>();
    json!({ "manifests": names(&spec.bootstrap.manifests), "configs": names(&spec.bootstrap.configs) })
}

fn client(client: &ClientSpec) -> Value {
    let endpoints = [ListedMember::new("e1", &"https://192.0.2.1:2379".parse().unwrap())];
    json!({
        "lists_all": client.lists_all_members,
        "user": client.user,
        "health_timeout": client.health_timeout().as_secs(),
        "reload": client.reload_command(ProgramKind::ApiServer),
        "health": client.health_command(ProgramKind::ApiServer),
        "template": client.template.as_ref().map(|template| json!({
            "dest": template.dest,
            "text": template.render(&endpoints).unwrap(),
            "ca": template.tls_files.ca,
            "certificate": template.tls_files.certificate,
            "key": template.tls_files.key,
        })),
    })
}

fn ssh(Access { destination, sudo, sudo_password, .. }: &Access) -> Value {
    json!({
        "host": destination.host,
        "port": destination.port,
        "user": destination.user,
        "key_file": destination.key_file,
        "arguments": destination.arguments,
        "password": exposed(&destination.password),
        "is_local": destination.is_local,
        "sudo": sudo,
        "sudo_password": exposed(sudo_password),
    })
}
