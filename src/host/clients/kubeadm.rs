//! kubeadm's stored configuration: the ConfigMap that `kubeadm upgrade` and `kubeadm join` make their manifests from.

use base64::prelude::{BASE64_STANDARD, Engine};
use yaml_serde::Value;

use crate::etcd::{Route, Url};
use crate::host::Host;
use crate::model::clients::kubeadm::{DATA_KEY, arguments, parse, text_of, texts_of};
use crate::model::clients::settings::KUBEADM_TLS_KEYS;
use crate::model::clients::{Program, ProgramKind, StoredEtcd, Syntax, TlsFiles};
use crate::pki::tls::client_config;
use crate::pki::{Certificate, Identity, Requirement, Usage};
use crate::problem::{Problem, Result};

const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";

pub struct StoredConfig {
    api: Route,
    token: Option<String>,
    object: serde_json::Value,
}

impl Host {
    /// Returns `None` if the cluster has no such ConfigMap.
    pub async fn kubeadm_config(&self) -> Result<Option<StoredConfig>> {
        let (api, token) = self.admin_route().await.map_err(|problem| problem.context(ADMIN_KUBECONFIG))?;
        let mut config = StoredConfig { api, token, object: serde_json::Value::Null };
        let Some(object) = config.send(http::Method::GET, Vec::new()).await? else { return Ok(None) };
        config.object = object;
        Ok(Some(config))
    }

    async fn admin_route(&self) -> Result<(Route, Option<String>)> {
        let file = self.read_files(&[ADMIN_KUBECONFIG]).await?.remove(ADMIN_KUBECONFIG).unwrap_or_default();
        let kubeconfig: Value = yaml_serde::from_slice(&file.content).map_err(|_| Problem::new("it is not YAML"))?;
        let named = |list: &str, field: &str, name: &Value| {
            let entry = kubeconfig[list].as_sequence().and_then(|all| all.iter().find(|entry| entry["name"] == *name));
            entry.map(|entry| entry[field].clone()).unwrap_or_default()
        };
        let context = named("contexts", "context", &kubeconfig["current-context"]);
        let (cluster, user) =
            (named("clusters", "cluster", &context["cluster"]), named("users", "user", &context["user"]));
        let server = cluster["server"].as_str().unwrap_or_default().trim_end_matches('/');
        let url = server.parse::<Url>().or_else(|()| format!("{server}:443").parse()).ok().filter(|url| url.tls);
        let url = url.ok_or_else(|| Problem::new("it does not name an https server"))?;
        let trust = Certificate::parse_all(&self.kubeconfig_bytes(&cluster, "certificate-authority").await?)?;
        let token = user["token"].as_str().map(str::to_owned);
        let (chain, key) = (
            self.kubeconfig_bytes(&user, "client-certificate").await?,
            self.kubeconfig_bytes(&user, "client-key").await?,
        );
        let identity = if token.is_some() { None } else { Some(Identity::parse(&chain, &key)?) };
        let name =
            cluster["tls-server-name"].as_str().and_then(|name| name.parse().ok()).unwrap_or(url.address.clone());
        let server = Requirement { trust, names: vec![name], usages: vec![Usage::Server], ..Requirement::default() };
        let tls = client_config(server, None, identity.as_ref())?;
        Ok((Route { from: self.network.clone(), url, tls, credentials: None }, token))
    }

    /// A kubeconfig gives a certificate or a key as `KEY-data`, or names its file as `KEY`.
    async fn kubeconfig_bytes(&self, entry: &Value, key: &str) -> Result<Vec<u8>> {
        if let Some(data) = entry[format!("{key}-data")].as_str() {
            return BASE64_STANDARD.decode(data).map_err(|_| Problem::new(format!("its {key}-data is not base64")));
        }
        let Some(path) = entry[key].as_str() else { return Ok(Vec::new()) };
        let path = crate::model::path::absolute(path, "/etc/kubernetes");
        Ok(self.read_files(&[&path]).await?.remove(&path).unwrap_or_default().content)
    }
}

impl StoredConfig {
    async fn send(&self, method: http::Method, body: Vec<u8>) -> Result<Option<serde_json::Value>> {
        let mut request =
            http::Request::builder().method(method).uri(CONFIG_MAP).header("content-type", "application/json");
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let answer = self.api.send(request, body).await.map_err(|error| Problem::new(error).context(&self.api.url))?;
        let object: serde_json::Value = serde_json::from_slice(&answer.1).unwrap_or_default();
        match answer.0 {
            200 => Ok(Some(object)),
            404 => Ok(None),
            status => {
                let message = object["message"].as_str().unwrap_or_default();
                Err(Problem::new(format!("{} answers with status {status}: {message}", self.api.url)))
            }
        }
    }

    pub fn text(&self) -> &str {
        self.object["data"][DATA_KEY].as_str().unwrap_or_default()
    }

    pub fn etcd(&self) -> Result<StoredEtcd> {
        let configuration = parse(self.text())?;
        let (external, local) = (&configuration["etcd"]["external"], &configuration["etcd"]["local"]);
        let [ca, certificate, key] =
            KUBEADM_TLS_KEYS.map(|key| text_of(&external[key]).filter(|path| !path.is_empty()));
        Ok(StoredEtcd {
            uid: self.object["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
            external: Program {
                kind: ProgramKind::Kubeadm,
                entries: texts_of(&external["endpoints"]),
                tls_files: TlsFiles { ca, certificate, key, shared: Vec::new() },
                ..Program::default()
            },
            image_repository: text_of(&local["imageRepository"]).or(text_of(&configuration["imageRepository"])),
            image_tag: text_of(&local["imageTag"]),
            extra_args: arguments(&local["extraArgs"]).into_iter().collect(),
        })
    }

    /// Like `etcd`, but with the API server's endpoints for events. Returns `None` if it has none.
    pub fn events_etcd(&self) -> Result<Option<StoredEtcd>> {
        let (main, Ok(entries)) = (self.etcd()?, Syntax::EventsOverride.read(self.text())) else { return Ok(None) };
        Ok(Some(StoredEtcd { external: Program { entries, ..main.external }, ..main }))
    }

    /// Stores `text` as the new configuration. The API server rejects the write if somebody has changed the ConfigMap
    /// since it was read.
    pub async fn replace(&self, text: &str) -> Result<()> {
        let mut object = self.object.clone();
        let data = object.get_mut("data").and_then(|data| data.as_object_mut());
        data.ok_or_else(|| Problem::new("kubeadm-config has no data"))?.insert(DATA_KEY.into(), text.into());
        let stored = self.send(http::Method::PUT, object.to_string().into_bytes()).await?.unwrap_or_default();
        if stored["data"][DATA_KEY] == text { Ok(()) } else { Err(Problem::new("the API server did not store it")) }
    }
}
