//! Takes out of a host's files and logs what must not be shown.

use super::env_file::is_secret;

/// After any of these, a line of etcd's log may quote a request.
const QUOTING: [&str; 11] = [
    "request \"",
    "\"request\":",
    "\"request content\":",
    "request content =",
    "\"detail\":",
    " detail:",
    "key:",
    "value:",
    "path:\"",
    "password",
    "token",
];

pub fn may_be_credential(text: &str) -> bool {
    let plain = text.to_uppercase().replace('-', "_").replace("CLUSTER_TOKEN", "").replace("AUTH_TOKEN", "");
    let rest = plain.replace("KEY_FILE", "").replace("PRIV_KEY", "").replace("PUB_KEY", "");
    is_secret(text)
        || ["TOKEN", "_KEY", "APIKEY", "CREDENTIAL", "PASSWD", "_PASS"].iter().any(|sign| rest.contains(sign))
}

/// One line of a log, up to where it may begin to quote keys, values or passwords.
pub fn without_requests(line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let end = QUOTING.iter().filter_map(|sign| Some(lower.find(sign)? + sign.len())).min();
    let kept = end.and_then(|end| line.get(..end)).map_or_else(|| line.to_owned(), |kept| format!("{kept} (cut)"));
    without_secrets(kept.as_bytes()).trim_end().to_owned()
}

pub fn without_secrets(content: &[u8]) -> String {
    without(content, is_secret)
}

/// For text that is to be handed to others.
pub fn without_credentials(content: &[u8]) -> String {
    without(content, may_be_credential)
}

fn without(content: &[u8], is_secret: fn(&str) -> bool) -> String {
    let text = String::from_utf8_lossy(content);
    if text.contains("PRIVATE KEY") {
        return "(a private key, not shown)\n".into();
    }
    let mut follows_secret = false;
    let line = |line: &str| {
        // A manifest has a variable's value on the line after its name.
        let is_its_value =
            std::mem::replace(&mut follows_secret, is_secret(line)) && line.trim_start().starts_with("value:");
        match line.split_once(['=', ':']) {
            _ if !follows_secret && !is_its_value => line.to_owned(),
            Some((name, _)) if !name.trim_start_matches([' ', '-']).contains(' ') => format!("{name}=(hidden)\n"),
            _ => "(hidden)\n".to_owned(),
        }
    };
    text.split_inclusive('\n').map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_shows_no_password() {
        assert_eq!(without_secrets(b"A=1\nETCD_ROOT_PASSWORD=x\n"), "A=1\nETCD_ROOT_PASSWORD=(hidden)\n");
        for text in [
            "Environment=A=1 ROOT_PASSWORD=hush",
            "HTTPS_PROXY=http://me:hush@example.com",
            "ExecStartPost=etcdctl --user root:hush get a",
            "etcdctl --password hush",
            "- name: PASSWORD\n  value: hush",
        ] {
            assert!(!without_secrets(text.as_bytes()).contains("hush"), "{text}");
        }
        assert_eq!(without_secrets(b"docker run --user 0:0 a@sha256:1"), "docker run --user 0:0 a@sha256:1");
    }

    #[test]
    fn what_is_handed_on_has_no_credential_and_no_request() {
        let config = "API_TOKEN=hush\nAWS_ACCESS_KEY=hush\nETCD_INITIAL_CLUSTER_TOKEN=a\nETCD_KEY_FILE=/b\n";
        let shown = without_credentials(config.as_bytes());
        assert!(!shown.contains("hush") && shown.ends_with("TOKEN=a\nETCD_KEY_FILE=/b\n"), "{shown}");
        for line in [
            r#"W | etcdserver: request "header:<ID:1 > put:<key:\"hush\" value:\"hush\" > " took too long"#,
            r#"{"msg":"apply request took too long","request":"txn:<compare:<value:\"hush\" > >"}"#,
            r#"{"msg":"request stats","request content":"key:\"hush\""}"#,
            r#"{"msg":"trace[1] range","detail":"{range_begin:hush;}"}"#,
            r#"W | etcdserver: ID:1 Method:"PUT" Path:"/1/a" Val:"hush""#,
            r#"W | auth: invalid auth token: hush.7"#,
        ] {
            assert!(!without_requests(line).contains("hush"), "{line}");
        }
        assert_eq!(without_requests("raft: 1 became leader"), "raft: 1 became leader");
    }
}
