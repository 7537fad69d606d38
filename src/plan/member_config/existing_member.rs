//! Describes the etcd on a host as it is now, for the operations that don't set it up.

use crate::etcd::{Role, Url, settings};
use crate::model::{EtcdInstance, Runtime};
use crate::pki::Requirement;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::{Endpoint, MemberConfig, ProgramSource, Provision, Tls};

impl MemberConfig {
    pub fn as_found(host: ReachableHost<'_>) -> Self {
        let instance = host.facts.instance().cloned().unwrap_or_default();
        let (unit, runtime) = (instance.unit.as_ref(), instance.runtime().unwrap_or_default());
        let [client, peer] = Role::BOTH.map(|role| endpoint(host, &instance, role));
        Self {
            host: host.name.to_owned(),
            name: instance.settings().name().to_owned(),
            runtime,
            version: host.facts.version().unwrap_or_default(),
            image: instance.image().map(str::to_owned),
            engine: host.facts.basic_facts.system.engine(runtime).map(str::to_owned),
            unit: unit.map_or(runtime.usual_unit(), |unit| &unit.name).to_owned(),
            config_file: unit.and_then(|unit| unit.config_file.clone()).unwrap_or_default(),
            conf_dir: instance.conf_dir(),
            data_dir: instance.data_dir(),
            client,
            peer,
            settings: instance.settings().filtered(|key, _| settings::is_carried_over(key)),
            other_variables: unit.map(|unit| unit.other_variables()).unwrap_or_default(),
            kept_unit: unit.cloned(),
            kept_cas: Vec::new(),
            program: unit.and_then(|unit| unit.program.clone()),
            user: unit.and_then(|unit| unit.user.clone()),
            inherits_unit: false,
            config_format: unit.map(|unit| unit.config_format).unwrap_or_default(),
            program_source: host
                .spec
                .archive
                .clone()
                .filter(|_| runtime == Runtime::Binary)
                .map(ProgramSource::Archive),
            inheritance: Default::default(),
        }
    }
}

fn endpoint(host: ReachableHost<'_>, instance: &EtcdInstance, role: Role) -> Endpoint {
    let settings = instance.settings();
    let local_url = settings.local_url(role).unwrap_or_else(|| Url::loopback(false, role.default_port()));
    let advertised = settings.advertised(role);
    let path = |setting: Option<&str>| setting.map(|path| instance.absolute(path));
    let files = path(settings.get(&role.key("cert-file"))).zip(path(settings.get(&role.key("key-file"))));
    Endpoint {
        url: advertised.iter().max_by_key(|url| url.address.is_routable()).unwrap_or(&local_url).clone(),
        local_url,
        listen_urls: settings.listen_text(role).split(',').map(str::to_owned).collect(),
        advertise_urls: advertised.iter().map(Url::to_string).collect(),
        tls: files.map(|(cert_file, key_file)| Tls {
            cert_file,
            key_file,
            trusted_ca_file: path(settings.trust_file(role)),
            client_cert_auth: settings.demands_certificates(role, host.facts.version().unwrap_or_default()),
            bundle: host.facts.certificates(role).trust.clone(),
            requirement: Requirement::default(),
            provision: Provision::Keep,
        }),
    }
}
