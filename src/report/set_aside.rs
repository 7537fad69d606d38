//! What `clean` prints, and the line of `status` about what is set aside. The JSON field names are public.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Report, text};
use crate::host::SetAsideItem;
use crate::wording::{bytes, count, date, joined};

/// The items on each host.
pub type SetAside = BTreeMap<String, Vec<SetAsideItem>>;

pub(super) fn size_of<'a>(items: impl IntoIterator<Item = &'a SetAsideItem>) -> u64 {
    items.into_iter().fold(0, |sum: u64, item| sum.saturating_add(item.bytes))
}

pub(super) fn status_line(set_aside: &SetAside) -> Option<String> {
    let hosts = set_aside.iter().filter(|(_, items)| !items.is_empty());
    let sizes = joined(hosts.map(|(host, items)| format!("{} on {host}", bytes(size_of(items)))), ", ");
    (!sizes.is_empty()).then(|| format!("Set aside: {sizes}."))
}

impl Report {
    pub fn cleaning_planned(&self, set_aside: &SetAside) {
        let row = |host: &String, item: &SetAsideItem| {
            vec![format!("  - {host}"), date(item.time), bytes(item.bytes), text::printable(&item.path)]
        };
        let rows: Vec<_> =
            set_aside.iter().flat_map(|(host, items)| items.iter().map(|item| row(host, item))).collect();
        self.result("clean_plan", json!({ "hosts": set_aside }), || {
            let (items, size) = (count(rows.len(), "item"), bytes(size_of(set_aside.values().flatten())));
            format!("{}\n\nThis DELETES {items} for good, and frees {size}.", text::table(&rows).join("\n"))
        });
    }

    pub fn cleaned(&self, set_aside: &SetAside) {
        let (items, size) = (set_aside.values().flatten().count(), size_of(set_aside.values().flatten()));
        let human = || format!("Deleted {}, and freed {}.", count(items, "item"), bytes(size));
        self.result("cleaned", json!({ "items": items, "bytes": size }), human);
    }
}
