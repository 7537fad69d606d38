//! Checks one setting's value against its type.

use super::literals::{parse_duration, parse_integer, parse_switch};
use super::types::{Type, type_in, type_of};
use crate::etcd::{Url, Version};
use crate::wording::joined;

/// The cipher suites that Go's TLS library knows, without the `TLS_` prefix.
const CIPHER_SUITES: &str = "AES_128_GCM_SHA256 AES_256_GCM_SHA384 CHACHA20_POLY1305_SHA256 RSA_WITH_RC4_128_SHA \
    RSA_WITH_3DES_EDE_CBC_SHA RSA_WITH_AES_128_CBC_SHA RSA_WITH_AES_256_CBC_SHA RSA_WITH_AES_128_CBC_SHA256 \
    RSA_WITH_AES_128_GCM_SHA256 RSA_WITH_AES_256_GCM_SHA384 ECDHE_ECDSA_WITH_RC4_128_SHA ECDHE_RSA_WITH_RC4_128_SHA \
    ECDHE_RSA_WITH_3DES_EDE_CBC_SHA ECDHE_ECDSA_WITH_AES_128_CBC_SHA ECDHE_ECDSA_WITH_AES_256_CBC_SHA \
    ECDHE_RSA_WITH_AES_128_CBC_SHA ECDHE_RSA_WITH_AES_256_CBC_SHA ECDHE_ECDSA_WITH_AES_128_CBC_SHA256 \
    ECDHE_RSA_WITH_AES_128_CBC_SHA256 ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 \
    ECDHE_RSA_WITH_AES_128_GCM_SHA256 ECDHE_RSA_WITH_AES_256_GCM_SHA384 ECDHE_ECDSA_WITH_CHACHA20_POLY1305 \
    ECDHE_RSA_WITH_CHACHA20_POLY1305 ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256";
const SIGN_METHODS: [&str; 13] = [
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "HS256", "HS384", "HS512", "EdDSA",
];

/// Describes what the setting accepts, if `version` can't use `value`. Returns `None` if the value is valid, or the
/// setting is not in the catalogue.
pub fn expected_instead(key: &str, value: &str, version: Version) -> Option<String> {
    let expected = type_in(key, version)?;
    // etcd's logger also reads a level in capitals.
    let value = if key == "log-level" { value.to_ascii_lowercase() } else { value.to_owned() };
    if expected.accepts(&value) { None } else { Some(expected.describe(key)) }
}

/// Whether two spellings mean the same to etcd, as `1m` and `60s` do.
pub fn is_same_value(key: &str, one: &str, other: &str) -> bool {
    let meaning = |text: &str| match type_of(key)? {
        Type::Switch => parse_switch(text).map(i128::from),
        Type::Integer(..) => parse_integer(text),
        Type::Duration => parse_duration(text).map(i128::from),
        _ => None,
    };
    one == other || meaning(one).is_some_and(|meant| Some(meant) == meaning(other))
}

impl Type {
    fn accepts(self, text: &str) -> bool {
        let mut items = text.split(',');
        match self {
            Self::Switch => parse_switch(text).is_some(),
            Self::Integer(least, greatest) => {
                let has_needless_sign = least >= 0 && text.starts_with(['+', '-']);
                !has_needless_sign && parse_integer(text).is_some_and(|number| (least..=greatest).contains(&number))
            }
            Self::Duration => parse_duration(text).is_some(),
            Self::Retention => text.parse::<i64>().ok().or(parse_duration(text)).is_some_and(|amount| amount >= 0),
            Self::OneOf(choices) => choices.contains(&text),
            Self::Listeners => items.all(is_listener),
            Self::Origins => text == "*" || items.all(is_url_with_port),
            Self::CipherSuites => {
                items.all(|name| CIPHER_SUITES.split_whitespace().any(|known| name.strip_prefix("TLS_") == Some(known)))
            }
            Self::AuthToken => is_auth_token(text),
            Self::FeatureGates => {
                items.all(|gate| gate.split_once('=').is_some_and(|(_, state)| parse_switch(state.trim()).is_some()))
            }
            Self::JsonObject => serde_json::from_str::<serde_json::Value>(text).is_ok_and(|json| json.is_object()),
            Self::Text => true,
        }
    }

    fn describe(self, key: &str) -> String {
        match self {
            Self::Switch => "true or false".into(),
            Self::Integer(..) if key.ends_with("-bytes") => {
                "a whole number of bytes with no unit, such as 8589934592 for 8 GiB".into()
            }
            Self::Integer(least, greatest) if ["election-timeout", "heartbeat-interval"].contains(&key) => {
                format!("a whole number of milliseconds from {least} to {greatest}, with no unit")
            }
            Self::Integer(least, _) if least < 0 => "a whole number".into(),
            Self::Integer(least, greatest) if greatest > u32::MAX.into() => format!("a whole number, {least} or more"),
            Self::Integer(least, greatest) => format!("a whole number from {least} to {greatest}"),
            Self::Duration => "a duration with a unit from ns to h, such as 500ms or 1h30m".into(),
            Self::Retention => "a whole number of hours or revisions, or a duration such as 30m or 72h".into(),
            Self::OneOf(choices) => joined(choices, " or "),
            Self::Listeners => "URLs with an IP address, a port and no path, such as http://127.0.0.1:2381".into(),
            Self::Origins => "*, or URLs with a port and no path, such as https://example.com:443".into(),
            Self::CipherSuites => "Go's names for them, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256".into(),
            Self::AuthToken => {
                "simple, or JWT with a key and a method, such as jwt,priv-key=FILE,sign-method=RS256".into()
            }
            Self::FeatureGates => "pairs such as InitialCorruptCheck=true, with commas between them".into(),
            Self::JsonObject => r#"a JSON object, such as {"maxsize": 100}"#.into(),
            Self::Text => "text".into(),
        }
    }
}

fn is_url_with_port(text: &str) -> bool {
    let Some((scheme, place)) = text.trim().split_once("://") else { return false };
    ["unix", "unixs"].contains(&scheme)
        || ["http", "https"].contains(&scheme) && place.contains(':') && !place.contains('/')
}

/// etcd binds to no name but `localhost`.
fn is_listener(text: &str) -> bool {
    let can_bind = |url: Url| url.address.ip().is_some() || url.address.to_string() == "localhost";
    is_url_with_port(text) && (text.trim().starts_with("unix") || text.parse().is_ok_and(can_bind))
}

fn is_auth_token(text: &str) -> bool {
    let mut parts = text.split(',');
    let kind = parts.next();
    let Some(options) = parts.map(|part| part.split_once('=')).collect::<Option<Vec<_>>>() else { return false };
    let option = |name: &str| options.iter().find(|(given, _)| *given == name).map(|(_, value)| *value);
    let is_whole_jwt = option("sign-method").is_some_and(|method| SIGN_METHODS.contains(&method))
        && option("priv-key").or(option("pub-key")).is_some()
        && option("ttl").is_none_or(|ttl| parse_duration(ttl).is_some());
    kind == Some("simple") || kind == Some("jwt") && is_whole_jwt
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_takes_what_etcd_takes() {
        for (key, minor, good, bad) in [
            ("quota-backend-bytes", 5, "-1", "8GB"),
            ("snapshot-count", 5, "10000", "-1"),
            ("election-timeout", 5, "50000", "50001"),
            ("enable-pprof", 5, "True", "on"),
            ("experimental-corrupt-check-time", 5, "1h", "60"),
            ("auto-compaction-retention", 2, "8", "8h"),
            ("auto-compaction-retention", 3, "8h", "1d"),
            ("logger", 5, "zap", "capnslog"),
            ("log-level", 5, "WARN", "verbose"),
            ("listen-metrics-urls", 5, "http://[::1]:2381,unix://metrics:0", "http://example.com:2381"),
            ("listen-metrics-urls", 5, "http://localhost:2381", "http://127.0.0.1:2381/"),
            ("cors", 5, "*", "https://example.com"),
            ("cipher-suites", 5, "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "ECDHE-RSA-AES128-GCM-SHA256"),
            ("auth-token", 5, "jwt,priv-key=/k,sign-method=HS256,ttl=5m", "jwt,priv-key=/k"),
            ("feature-gates", 6, "A=true,B=false", "A"),
            ("log-rotation-config-json", 5, "{}", "maxsize: 1"),
            ("v2-deprecation", 6, "write-only", "not-yet"),
        ] {
            let is_taken = |value| expected_instead(key, value, Version::new(minor, 9)).is_none();
            assert_eq!((is_taken(good), is_taken(bad)), (true, false), "{key}");
        }
    }

    #[test]
    fn a_value_is_the_same_in_any_spelling() {
        assert!(is_same_value("grpc-keepalive-timeout", "1m", "60s") && is_same_value("pre-vote", "1", "true"));
        assert!(!is_same_value("max-wals", "a", "b") && !is_same_value("initial-cluster-token", "1", "01"));
    }
}
