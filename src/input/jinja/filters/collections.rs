//! Filters and tests for lists and maps.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, Value};

use super::{defined, reach, register};
use crate::input::jinja::error;

pub fn add_to(env: &mut Environment<'static>) {
    register! { env.add_filter:
        "extract" => extract,
        "combine" => combine,
        "dict2items" => dict_to_items,
        "items2dict" => items_to_dict,
        "flatten" => |list: Value, levels: Option<usize>| Ok::<_, Error>(flatten(items(&list)?, levels)),
        "union" => |a: Value, b: Value| Ok::<_, Error>(distinct([items(&a)?, items(&b)?].concat())),
        "intersect" => |a: Value, b: Value| filter_by_membership(&a, &b, true),
        "difference" => |a: Value, b: Value| filter_by_membership(&a, &b, false),
    }
    register! { env.add_test:
        "contains" => |list: Value, item: Value| Ok::<_, Error>(items(&list)?.contains(defined(&item)?)),
        "subset" => |a: Value, b: Value| filter_by_membership(&a, &b, false).map(|rest| rest.is_empty()),
        "superset" => |a: Value, b: Value| filter_by_membership(&b, &a, false).map(|rest| rest.is_empty()),
        "any" => |list: Value| items(&list).map(|items| items.iter().any(Value::is_true)),
        "all" => |list: Value| items(&list).map(|items| items.iter().all(Value::is_true)),
        "truthy" => |value: Value| defined(&value).map(Value::is_true),
        "falsy" => |value: Value| defined(&value).map(|value| !value.is_true()),
    }
}

fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

fn items(list: &Value) -> Result<Vec<Value>, Error> {
    if defined(list)?.as_str().is_some() {
        return Err(error("a list is needed here, not text"));
    }
    Ok(list.try_iter()?.collect())
}

fn entries(map: &Value) -> Result<Vec<(Value, Value)>, Error> {
    if defined(map)?.kind() != ValueKind::Map {
        return Err(error(format!("a map is needed here, not a {}", map.kind())));
    }
    map.try_iter()?.map(|key| map.get_item(&key).map(|value| (key, value))).collect()
}

fn extract(key: Value, container: Value, more: Option<Value>) -> Result<Value, Error> {
    let more = match more {
        Some(keys) if is_list(&keys) => items(&keys)?,
        key => key.into_iter().collect(),
    };
    reach(container.get_item(&key)?, &more)
}

fn combine(first: Value, more: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let more = more.into_values();
    let (others, options): (&[Value], Kwargs) = from_args(&more)?;
    let is_recursive = options.get::<Option<bool>>("recursive")?.unwrap_or(false);
    options.assert_all_used()?;
    let maps = flatten(items(&[&[first], others].concat().into())?, Some(1));
    merged(&maps, is_recursive)
}

fn merged(maps: &[Value], is_recursive: bool) -> Result<Value, Error> {
    let mut result = BTreeMap::<Value, Value>::new();
    for map in maps {
        for (key, value) in entries(map)? {
            let is_map = |value: &Value| value.kind() == ValueKind::Map;
            let earlier = result.remove(&key).filter(|earlier| is_recursive && is_map(earlier) && is_map(&value));
            result.insert(key, if let Some(earlier) = earlier { merged(&[earlier, value], true)? } else { value });
        }
    }
    Ok(Value::from_pairs(result))
}

fn dict_to_items(map: Value) -> Result<Vec<Value>, Error> {
    Ok(entries(&map)?.into_iter().map(|(key, value)| Value::from_pairs([("key", key), ("value", value)])).collect())
}

fn items_to_dict(list: Value) -> Result<Value, Error> {
    let field = |item: &Value, name| defined(&item.get_attr(name)?).cloned();
    let pair = |item: &Value| Ok((field(item, "key")?, field(item, "value")?));
    items(&list)?.iter().map(pair).collect::<Result<Vec<_>, Error>>().map(Value::from_pairs)
}

fn flatten(items: Vec<Value>, levels: Option<usize>) -> Vec<Value> {
    let spread = |item: Value| {
        if is_list(&item) && levels != Some(0) {
            flatten(item.try_iter().into_iter().flatten().collect(), levels.map(|levels| levels - 1))
        } else {
            vec![item]
        }
    };
    items.into_iter().filter(|item| !item.is_none()).flat_map(spread).collect()
}

fn distinct(mut items: Vec<Value>) -> Vec<Value> {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(item.clone()));
    items
}

/// Returns the distinct items of `list` that are in `other` if `keeps_shared`, and otherwise those that are not.
fn filter_by_membership(list: &Value, other: &Value, keeps_shared: bool) -> Result<Vec<Value>, Error> {
    let other: BTreeSet<Value> = items(other)?.into_iter().collect();
    Ok(distinct(items(list)?.into_iter().filter(|item| other.contains(item) == keeps_shared).collect()))
}
