//! Removes secrets from a host's files and logs before they are shown.

use super::env_file::is_secret;

/// After any of these, a line of etcd's log may quote a request.
const QUOTING: [&str; 15] = [
    "request \"",
    "\"request\":",
    "\"request content\":",
    "request content =",
    "\"detail\":",
    " detail:",
    "key:",
    "value:",
    "path:\"",
    "request \\\"",
    "val:",
    "range_begin",
    "variable",
    "password",
    "token",
];

pub fn may_be_credential(text: &str) -> bool {
    const SIGNS: [&str; 6] = ["TOKEN", "_KEY", "APIKEY", "CREDENTIAL", "PASSWD", "_PASS"];
    const ETCDS_OWN: [&str; 5] = ["INITIAL_CLUSTER_TOKEN", "AUTH_TOKEN", "AUTH_TOKEN_TTL", "PRIV_KEY", "PUB_KEY"];
    let upper = text.to_uppercase().replace('-', "_");
    let is_sign = |word: &str| {
        let name = word.trim_start_matches('_').trim_start_matches("ETCD_");
        SIGNS.iter().any(|sign| word.contains(sign)) && !ETCDS_OWN.contains(&name) && !name.ends_with("KEY_FILE")
    };
    // A path or a value may have any word in it, so only names count.
    let names =
        upper.split(|c: char| c.is_whitespace() || "\"',".contains(c)).filter_map(|word| word.split(['=', ':']).next());
    is_secret(text)
        || upper.contains("PRIVATE KEY")
        || upper.contains("ETCDCTL") && upper.contains(" _U")
        || names
            .chain(upper.split('=').nth(1).filter(|_| upper.starts_with("ENVIRONMENT=")))
            .filter(|name| !name.contains('/'))
            .any(is_sign)
}

/// A setting's value, as a plan or a warning may show it.
pub fn shown(value: &str) -> &str {
    if !value.starts_with('/') && is_secret(value) { "(hidden)" } else { value }
}

/// Cuts a line of a log at the point where it may begin to quote keys, values or passwords.
pub fn without_requests(line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let end = QUOTING.iter().filter_map(|sign| Some(lower.find(sign)? + sign.len())).min();
    let kept = end.and_then(|end| line.get(..end)).map_or_else(|| line.to_owned(), |kept| format!("{kept} (cut)"));
    without_credentials(kept.as_bytes()).trim_end().to_owned()
}

pub fn without_secrets(content: &[u8]) -> String {
    without(content, is_secret)
}

/// A stricter `without_secrets`, for text that is to be handed to others.
pub fn without_credentials(content: &[u8]) -> String {
    without(content, may_be_credential)
}

fn without(content: &[u8], is_secret: fn(&str) -> bool) -> String {
    let text = String::from_utf8_lossy(content);
    if text.contains("PRIVATE KEY") {
        return "(a private key, not shown)\n".into();
    }
    let mut previous = String::new();
    let line = |line: &str| {
        // A manifest has a variable's value on the line after its name.
        let earlier = std::mem::replace(&mut previous, line.to_owned());
        let is_continued = earlier.trim_end().strip_suffix('\\').is_some_and(|start| !start.contains('='));
        let is_its_value = is_secret(&earlier) && (line.trim_start().starts_with("value:") || is_continued);
        match line.split_once(['=', ':']) {
            _ if !is_secret(line) && !is_its_value => line.to_owned(),
            Some((name, _)) if !name.trim_start_matches([' ', '-']).contains(' ') && !is_continued => {
                format!("{name}=(hidden)\n")
            }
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
        let config = "A_AUTH_TOKEN=hush\nJWT_PRIV_KEY=hush\netcdctl -u root:hush\n  --password \\\n  hush\nEnvironment=A_TOKEN=hush\nAWS_ACCESS_KEY=hush\nETCD_INITIAL_CLUSTER_TOKEN=a\nETCD_KEY_FILE=/b\n";
        let shown = without_credentials(config.as_bytes());
        assert!(!shown.contains("hush") && shown.ends_with("TOKEN=a\nETCD_KEY_FILE=/b\n"), "{shown}");
        for line in [
            r#"W | etcdserver: request "header:<ID:1 > put:<key:\"hush\" value:\"hush\" > " took too long"#,
            r#"{"msg":"apply request took too long","request":"txn:<compare:<value:\"hush\" > >"}"#,
            r#"{"msg":"request stats","request content":"key:\"hush\""}"#,
            r#"{"msg":"trace[1] range","detail":"{range_begin:hush;}"}"#,
            r#"W | etcdserver: ID:1 Method:"PUT" Path:"/1/a" Val:"hush""#,
            r#"W | pkg/flags: unrecognized environment variable ETCD_ANY=hush"#,
            r#"{"log":"W | etcdserver: request \"ID:1 Val:\\\"hush"#,
            r#"W | auth: invalid auth token: hush.7"#,
        ] {
            assert!(!without_requests(line).contains("hush"), "{line}");
        }
        assert_eq!(without_requests("raft: 1 became leader"), "raft: 1 became leader");
    }
}
