//! Environment files. systemd strips quotes from a value, and a container engine keeps them.

#[cfg(test)]
mod proptests;

use std::collections::BTreeMap;

pub type Variables = BTreeMap<String, String>;

/// docker and podman give up on an env file with a line of 64 KiB.
const MAX_VALUE_BYTES: usize = 60_000;
/// What `can_carry` accepts, for messages.
pub const CARRIED: &str = "one line of text, of at most 60,000 bytes";

/// Whether an env file or a unit can hold this value. systemd treats Unicode's noncharacters as invalid UTF-8.
pub fn can_carry(value: &str) -> bool {
    let is_noncharacter = |c: char| matches!(c, '\u{FDD0}'..='\u{FDEF}') || u32::from(c) & 0xFFFE == 0xFFFE;
    value.len() <= MAX_VALUE_BYTES && !value.contains(|c: char| c.is_control() || is_noncharacter(c))
}

pub fn names_a_proxy(variables: &Variables) -> bool {
    let is_proxy = |name: &str| ["HTTP_PROXY", "HTTPS_PROXY"].contains(&name.to_uppercase().as_str());
    variables.iter().any(|(name, value)| is_proxy(name) && !value.is_empty())
}

/// Whether a name, a line or a whole file looks as if it contains a secret.
pub fn is_secret(text: &str) -> bool {
    let upper = text.to_uppercase();
    let has_login = |rest: &str| rest.split(['/', ' ', '\n']).next().is_some_and(|authority| authority.contains('@'));
    ["PASSWORD", "SECRET", "ETCDCTL_USER"].iter().any(|sign| upper.contains(sign))
        || upper.contains("--USER") && (upper.contains("ETCDCTL") || upper.contains("ROOT:"))
        || text.split("://").skip(1).any(has_login)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Systemd,
    Container,
}

impl Dialect {
    /// Quotes a value so that it reads back unchanged. Returns `None` if an env file can't hold it.
    pub fn spell(self, value: &str) -> Option<String> {
        if !can_carry(value) {
            return None;
        }
        if self == Self::Container || value.chars().all(|c| c.is_ascii_alphanumeric() || "_-.,:/=+@[]".contains(c)) {
            return Some(value.to_owned());
        }
        let escaped = value.chars().flat_map(|c| "\"\\$`".contains(c).then_some('\\').into_iter().chain([c]));
        Some(format!("\"{}\"", escaped.collect::<String>()))
    }

    pub fn parse(self, text: &str) -> Variables {
        let mut variables = Variables::new();
        let mut rest = text;
        while !rest.is_empty() {
            let (line, after_line) = rest.split_once('\n').unwrap_or((rest, ""));
            rest = match line.split_once('=').filter(|(name, _)| is_variable_name(name.trim())) {
                None => after_line,
                Some((name, value)) => {
                    let (value, after) = match self {
                        Self::Container => (value.trim_end_matches('\r').to_owned(), after_line),
                        Self::Systemd => systemd_value(&rest[name.len() + 1..]),
                    };
                    variables.insert(name.trim().to_owned(), value);
                    after
                }
            };
        }
        variables
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Reads one value, which may span lines, and returns the text after it.
fn systemd_value(text: &str) -> (String, &str) {
    let mut chars = text.chars();
    let (mut value, mut significant) = (String::new(), 0);
    // A quote is special only at the start, or straight after another quoted part.
    let (mut quote, mut bare) = (None, false);
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '\n') => break,
            (None, ' ' | '\t' | '\r') => {
                value.extend(bare.then_some(c));
                continue;
            }
            (None, '"' | '\'') if !bare => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            (None | Some('"'), '\\') => match chars.next() {
                Some('\n') | None => {}
                Some(next) if quote.is_none() || "\"\\$`".contains(next) => value.push(next),
                Some(next) => value.extend(['\\', next]),
            },
            _ => {
                bare |= quote.is_none();
                value.push(c);
            }
        }
        significant = value.len();
    }
    value.truncate(significant);
    (value, chars.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_systemd_strips_quotes() {
        let text = "# A=0\nA=\"x y\"\n B = 'it''s' \nC=a\\\nb \r\n";
        let values = |dialect: Dialect| dialect.parse(text).into_values().collect::<Vec<_>>();
        assert_eq!(values(Dialect::Systemd), ["x y", "its", "ab"]);
        assert_eq!(values(Dialect::Container)[0], "\"x y\"");
    }

    #[test]
    fn what_is_spelled_reads_back() {
        for dialect in [Dialect::Systemd, Dialect::Container] {
            for value in ["a=https://[::1]:1,b=c", " \"q\" 'r' ", "$(x) `y` \\ %h #", "é", ""] {
                assert_eq!(dialect.parse(&format!("K={}\n", dialect.spell(value).unwrap()))["K"], value);
            }
            assert_eq!(dialect.spell("a\nB=c"), None);
        }
    }
}
