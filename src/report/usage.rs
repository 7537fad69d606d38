//! What `usage` prints. The JSON field names are public.

use console::{measure_text_width, style, truncate_str};
use serde_json::{Value, json};

use super::{Report, text};
use crate::etcd::database::{Amounts, Groups, TopKeys, Usage};
use crate::wording::{bytes, count};

const MOST_GROUPS_SHOWN: usize = 10;
/// The limit in the JSON, and with `-v`.
const MOST_GROUPS_LISTED: usize = 1000;
const BAR_WIDTH: u64 = 12;
/// With these widths, a line fits in 80 columns.
const GROUP_NAME_WIDTH: usize = 30;
const KEY_WIDTH: usize = 66;

/// The database that was read.
pub struct UsageSource {
    pub name: String,
    pub revision: i64,
    pub file_bytes: u64,
}

impl Report {
    pub fn usage(&self, source: &UsageSource, usage: &Usage) {
        let keys = |top: &TopKeys, figure: &str| -> Vec<Value> {
            top.0.iter().map(|(key, value)| json!({ "key": String::from_utf8_lossy(key), figure: value })).collect()
        };
        let fields = json!({
            "source": source.name, "revision": source.revision, "file_bytes": source.file_bytes,
            "total": amounts_json(usage.total), "prefixes": groups_json(&usage.by_prefix),
            "resources": groups_json(&usage.by_resource), "namespaces": groups_json(&usage.by_namespace),
            "largest_keys": keys(&usage.largest, "bytes"), "most_rewritten_keys": keys(&usage.most_rewritten, "writes"),
        });
        self.result("usage", fields, || self.human_usage(source, usage));
    }

    fn human_usage(&self, source: &UsageSource, usage: &Usage) -> String {
        let total = usage.total;
        let headline = format!("{} · revision {} · {}", source.name, source.revision, bytes(source.file_bytes));
        let summary = format!(
            "{}\nPresent: {} in {}. History: {} in {}.",
            style(text::printable(&headline)).bold(),
            bytes(total.bytes),
            count(total.keys as usize, "key"),
            bytes(total.history_bytes),
            count(total.history_records as usize, "record")
        );
        let tables = [
            self.group_table("PREFIX", &usage.by_prefix, total),
            self.group_table("RESOURCE", &usage.by_resource, total),
            self.group_table("NAMESPACE", &usage.by_namespace, total),
            self.key_table(["SIZE", "LARGEST KEYS"], &usage.largest, bytes),
            self.key_table(["WRITES", "MOST OFTEN REWRITTEN"], &usage.most_rewritten, |writes| writes.to_string()),
        ];
        [summary].into_iter().chain(tables.into_iter().flatten()).collect::<Vec<_>>().join("\n\n")
    }

    fn group_table(&self, title: &str, groups: &Groups, total: Amounts) -> Option<String> {
        let (largest, others) = groups.largest(if self.verbose { MOST_GROUPS_LISTED } else { MOST_GROUPS_SHOWN });
        let row = |name: String, amounts: Amounts| {
            vec![
                name,
                amounts.keys.to_string(),
                bytes(amounts.bytes),
                bytes(amounts.history_bytes),
                bar(amounts, total),
            ]
        };
        let name = |name: &[u8]| if name.is_empty() { "(none)".into() } else { self.shown_key(name, GROUP_NAME_WIDTH) };
        let mut rows = vec![[title, "KEYS", "PRESENT", "HISTORY", "SHARE"].map(str::to_owned).to_vec()];
        rows.extend(largest.iter().map(|(group, amounts)| row(name(group), *amounts)));
        if others != Amounts::default() {
            rows.push(row("(all others)".into(), others));
        }
        (!largest.is_empty()).then(|| text::table(&rows).join("\n"))
    }

    fn key_table(&self, header: [&str; 2], top: &TopKeys, figure: impl Fn(u64) -> String) -> Option<String> {
        let mut rows = vec![header.map(str::to_owned).to_vec()];
        rows.extend(top.0.iter().map(|(key, value)| vec![figure(*value), self.shown_key(key, KEY_WIDTH)]));
        (!top.0.is_empty()).then(|| text::table(&rows).join("\n"))
    }

    /// Returns a key on one line. Without `-v`, a long one is cut short.
    fn shown_key(&self, key: &[u8], width: usize) -> String {
        let key = String::from_utf8_lossy(key).replace(char::is_control, "?");
        if self.verbose || measure_text_width(&key) <= width { key } else { truncate_str(&key, width, "…").into() }
    }
}

/// Draws a group's share of all bytes: solid for its present values, and shaded for its history.
fn bar(amounts: Amounts, total: Amounts) -> String {
    let width = |size: u64| ((size * BAR_WIDTH + total.all_bytes() / 2) / total.all_bytes().max(1)) as usize;
    let present = width(amounts.bytes);
    "█".repeat(present) + &"░".repeat(width(amounts.all_bytes()) - present)
}

fn amounts_json(Amounts { keys, bytes, history_records, history_bytes }: Amounts) -> Value {
    json!({ "keys": keys, "bytes": bytes, "history_records": history_records, "history_bytes": history_bytes })
}

/// Lists the groups. One with a null name holds the sum of those that are left out.
fn groups_json(groups: &Groups) -> Vec<Value> {
    let (largest, others) = groups.largest(MOST_GROUPS_LISTED);
    let named = largest.into_iter().map(|(name, amounts)| (Some(String::from_utf8_lossy(name)), amounts));
    let item = |(name, amounts)| {
        let mut item = amounts_json(amounts);
        item["name"] = json!(name);
        item
    };
    named.chain((others != Amounts::default()).then_some((None, others))).map(item).collect()
}
