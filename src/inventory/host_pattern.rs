//! Ansible's patterns for choosing hosts, such as `etcd:&site_a:!etcd-1`.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

use regex_lite::Regex;

use super::host_range::MAX_HOSTS;
use super::model::{ALL, Inventory};
use crate::input;
use crate::problem::{Problem, Result};
use crate::wording::near_miss;

/// Limits a pattern's cost, since a term that is not a host's name may be compared with every host and group.
const MAX_COMPARISONS: usize = 5_000_000;

fn too_many_terms() -> Problem {
    Problem::new("the pattern has too many terms for this inventory").remedy("Put the hosts in a group, and name that.")
}

impl Inventory {
    /// Returns the hosts that a pattern selects. Whatever the order of the terms, the plain ones are added up first,
    /// then each `&` intersects and each `!` excludes.
    pub fn select(&self, pattern: &str) -> Result<BTreeSet<&str>> {
        let mut terms = Vec::new();
        for term in split(pattern) {
            let listed = term.strip_prefix('@').map(|path| input::read_text(&input::with_home(path))).transpose()?;
            let lines = listed.as_deref().unwrap_or(term).lines().map(str::trim);
            terms.extend(lines.filter(|line| !line.is_empty()).take(MAX_HOSTS + 1).map(str::to_owned));
            if terms.len() > MAX_HOSTS {
                return Err(too_many_terms());
            }
        }
        self.check_comparisons(&terms)?;
        if terms.is_empty() {
            return Err(Problem::new("the pattern is empty").remedy("Name a host or a group."));
        }
        if terms.iter().all(|term| term.starts_with(['&', '!'])) {
            terms.push(ALL.into());
        }
        terms.sort_by_key(|term| term.starts_with(['&', '!']));
        let mut chosen = BTreeSet::new();
        for term in &terms {
            let hosts: BTreeSet<&str> =
                self.matching(term.strip_prefix(['&', '!']).unwrap_or(term))?.into_iter().collect();
            match term.chars().next() {
                Some('&') => chosen.retain(|host| hosts.contains(host)),
                Some('!') => chosen.retain(|host| !hosts.contains(host)),
                _ => chosen.extend(hosts),
            }
        }
        Ok(chosen)
    }

    fn check_comparisons(&self, terms: &[String]) -> Result<()> {
        let searches = terms.iter().filter(|term| !self.has_host(term.trim_start_matches(['&', '!'])));
        if searches.count() * (self.hosts.len() + self.groups.len()) > MAX_COMPARISONS {
            return Err(too_many_terms());
        }
        Ok(())
    }

    fn matching(&self, term: &str) -> Result<Vec<&str>> {
        if let Some((host, _)) = self.hosts.get_key_value(term) {
            return Ok(vec![host]);
        }
        let (name, subscript) = split_subscript(term);
        let source = name.strip_prefix('~').map_or_else(|| format!("{}\\z", from_glob(name)), str::to_owned);
        let matcher = regex(&format!("\\A(?:{source})"))?;
        let groups: Vec<&String> = self.groups.keys().filter(|group| matcher.is_match(group)).collect();
        let mut hosts: Vec<&str> = groups.iter().flat_map(|group| self.hosts_in_order(group)).collect();
        if groups.is_empty() || name.starts_with('~') || name.contains(['.', '?', '*', '[']) {
            hosts.extend(self.hosts.keys().map(String::as_str).filter(|host| matcher.is_match(host)));
        }
        // Ansible only warns, but a misspelt `!etcd-1` would change the very host that was to be left out.
        if groups.is_empty() && hosts.is_empty() {
            let guess = near_miss(name, self.hosts.keys().chain(self.groups.keys()).map(String::as_str));
            let remedy = guess.map(|guess| format!("Did you mean `{guess}`?"));
            let problem = Problem { remedy, ..Problem::new(format!("`{name}` matches no host or group")) };
            return Err(problem.remedy("`scaleup inventory --list` shows them."));
        }
        let Some((first, last)) = subscript.filter(|_| !hosts.is_empty()) else { return Ok(hosts) };
        let place =
            |index: isize| if index < 0 { hosts.len().checked_add_signed(index) } else { index.try_into().ok() };
        let part = place(first).zip(place(last)).and_then(|(first, last)| hosts.get(first..=last.min(hosts.len() - 1)));
        part.filter(|part| !part.is_empty()).map(<[_]>::to_vec).ok_or_else(|| {
            Problem::new(format!("`{term}` selects a position past the last host"))
                .remedy("The first host is number 0.")
        })
    }
}

pub(super) fn regex(source: &str) -> Result<Regex> {
    Regex::new(source)
        .map_err(|error| Problem::new(format!("not a regular expression: {error}")).remedy("Correct the pattern."))
}

/// Splits a pattern into terms at its commas. If it has none, splits it at the colons and spaces outside brackets.
fn split(pattern: &str) -> Vec<&str> {
    if pattern.contains(',') || pattern.parse::<Ipv6Addr>().is_ok() {
        return pattern.split(',').map(str::trim).collect();
    }
    let mut is_bracketed = false;
    let is_separator = move |c: char| {
        is_bracketed = c == '[' || is_bracketed && c != ']';
        !is_bracketed && (c == ':' || c.is_whitespace())
    };
    pattern.split(is_separator).collect()
}

/// Splits off a subscript such as `[1]`, `[-1]`, `[1:2]` or `[1:]`, and returns it as its first and last index.
fn split_subscript(term: &str) -> (&str, Option<(isize, isize)>) {
    let places =
        |inner: &str| match inner.split_once(':').or(inner.split_once('-').filter(|(first, _)| !first.is_empty())) {
            Some((first, "")) => Some((first.parse().ok()?, -1)),
            Some((first, last)) => first.parse().ok().zip(last.parse().ok()),
            None => inner.parse().ok().map(|place| (place, place)),
        };
    let parts = term.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    let parts = parts.filter(|(name, _)| !name.is_empty() && !name.starts_with('~'));
    parts.and_then(|(name, inner)| Some((name, Some(places(inner)?)))).unwrap_or((term, None))
}

fn from_glob(glob: &str) -> String {
    let (mut source, mut is_in_class) = (String::new(), false);
    for next in glob.chars() {
        match (is_in_class, next) {
            (false, '*') => source += ".*",
            (false, '?') => source += ".",
            (true, '!') if source.ends_with('[') => source += "^",
            (false, '[') | (true, ']' | '-') => {
                is_in_class = next != ']';
                source.push(next);
            }
            _ => source += &regex_lite::escape(&next.to_string()),
        }
    }
    source
}
