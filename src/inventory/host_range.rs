//! Host patterns: a name, with ranges such as `[01:03]` and a port.

use std::net::Ipv6Addr;

use crate::problem::{Problem, Result};

pub const MAX_HOSTS: usize = 100_000;
/// The longest that a DNS name can be. This also limits the zero padding and the number of ranges.
pub const MAX_NAME_BYTES: usize = 255;

pub fn expand(pattern: &str) -> Result<(Vec<String>, Option<u16>)> {
    if pattern.len() > MAX_NAME_BYTES {
        return Err(Problem::new("a host name or pattern is longer than 255 bytes").remedy("Write one host per line."));
    }
    let not_a_host =
        || no_host_name(pattern).remedy("Write one host per line. A group's variables go under [GROUP:vars].");
    if pattern.contains('=') {
        return Err(not_a_host());
    }
    let (name, port) = split_port(pattern)?;
    let mut names = vec![String::new()];
    let mut rest = name;
    while let Some((before, after)) = rest.split_once('[') {
        let (range, tail) = after.split_once(']').ok_or_else(|| bad_range(pattern))?;
        let values = range_values(range).ok_or_else(|| bad_range(pattern))?;
        if names.len() * values.len() > MAX_HOSTS {
            return Err(
                Problem::new(format!("`{pattern}` stands for more than 100,000 hosts")).remedy("Narrow the range.")
            );
        }
        names =
            names.iter().flat_map(|head| values.iter().map(move |value| format!("{head}{before}{value}"))).collect();
        rest = tail;
    }
    names.iter_mut().for_each(|head| head.push_str(rest));
    names.iter().all(|name| is_host_name(name)).then_some((names, port)).ok_or_else(not_a_host)
}

pub fn is_host_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('-') && name.chars().all(|c| c.is_alphanumeric() || "._-:%@+".contains(c))
}

pub fn no_host_name(text: &str) -> Problem {
    // What follows an equals sign may be a password.
    let shown = text.split_inclusive('=').next().unwrap_or(text);
    Problem::new(format!("`{}` is not a host name", shown.escape_debug()))
}

fn split_port(pattern: &str) -> Result<(&str, Option<u16>)> {
    let is_ipv6 = |text: &str| text.contains("::") || text.parse::<Ipv6Addr>().is_ok();
    let (name, port) = match pattern.rsplit_once(':') {
        Some((name, port)) if !port.contains(']') && (!is_ipv6(pattern) || pattern.starts_with('[')) => {
            let number = port.parse().ok().filter(|number| *number != 0).ok_or_else(|| {
                Problem::new(format!("`{pattern}` has no port number after its colon"))
                    .remedy("Write HOST or HOST:PORT.")
            })?;
            (name, Some(number))
        }
        _ => (pattern, None),
    };
    let bracketed = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    Ok((bracketed.filter(|inner| is_ipv6(inner) || !inner.contains(':')).unwrap_or(name), port))
}

fn range_values(range: &str) -> Option<Vec<String>> {
    let (first, last, step) = match range.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|step| *step > 0)?),
        _ => return None,
    };
    let values: Vec<String> = match (first.as_bytes(), last.as_bytes()) {
        ([from], [to]) if from.is_ascii_alphabetic() && to.is_ascii_alphabetic() => {
            let letters: Vec<u8> = (b'a'..=b'z').chain(b'A'..=b'Z').collect();
            let place = |letter| letters.iter().position(|other| other == letter);
            letters
                .get(place(from)?..=place(to)?)?
                .iter()
                .step_by(step)
                .map(|letter| char::from(*letter).into())
                .collect()
        }
        _ => {
            let width = if first.starts_with('0') { first.len() } else { 0 };
            let from: u64 = if first.is_empty() { 0 } else { first.parse().ok()? };
            (from..=last.parse().ok()?).step_by(step).take(MAX_HOSTS + 1).map(|n| format!("{n:0width$}")).collect()
        }
    };
    (!values.is_empty()).then_some(values)
}

fn bad_range(pattern: &str) -> Problem {
    Problem::new(format!("`{pattern}` has a malformed range"))
        .remedy("Write it low to high, like [1:3], [01:10] or [a:c].")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_expand() {
        for (pattern, names, port) in [
            ("e[08:10].x", "e08.x e09.x e10.x", None),
            ("[a:b][1:5:4]:2222", "a1 a5 b1 b5", Some(2222)),
            ("2001:db8::1", "2001:db8::1", None),
            ("[2001:db8::1]:22", "2001:db8::1", Some(22)),
        ] {
            let (found, found_port) = expand(pattern).unwrap();
            assert_eq!((found.join(" ").as_str(), found_port), (names, port));
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for pattern in
            ["e[3:1]", "e[1-3]", "e[1:3", "e[1:3:0]", "e:", "e:99999", "a,b", "-oX", "e[0:99999999999]", "x=1"]
        {
            assert!(expand(pattern).is_err(), "{pattern}");
        }
    }
}
