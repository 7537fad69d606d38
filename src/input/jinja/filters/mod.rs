//! The filters, tests and lookups that Ansible adds to Jinja, as far as inventories commonly use them.

mod collections;
mod regex;
mod text;

use minijinja::value::{Kwargs, Rest};
use minijinja::{Environment, Error, Value};

use super::{compat, error};
use crate::input;

/// Registers each filter or test under its short name, and under `ansible.builtin.NAME`.
macro_rules! register {
    ($env:ident.$add:ident: $($name:literal => $function:expr,)*) => {
        $(for name in [$name, concat!("ansible.builtin.", $name)] {
            $env.$add(name, $function);
        })*
    };
}
use register;

pub fn add_to(env: &mut Environment<'static>) {
    collections::add_to(env);
    regex::add_to(env);
    text::add_to(env);
    register! { env.add_filter:
        // minijinja's own `bool` filter takes "no" for true.
        "bool" => |value: Value| Ok::<_, Error>(input::Value::from_jinja(defined(&value)?)?.as_bool().unwrap_or(false)),
        "mandatory" => mandatory,
        "ternary" => ternary,
    }
    env.add_function("lookup", lookup);
    env.add_function(compat::REACH, |start: Value, keys: Rest<Value>| reach(start, &keys));
}

fn defined(value: &Value) -> Result<&Value, Error> {
    if value.is_undefined() {
        return Err(minijinja::ErrorKind::UndefinedError.into());
    }
    Ok(value)
}

fn reach(start: Value, keys: &[Value]) -> Result<Value, Error> {
    keys.iter().try_fold(start, |value, key| if value.is_undefined() { Ok(value) } else { value.get_item(key) })
}

fn mandatory(value: Value, message: Option<&str>) -> Result<Value, Error> {
    if value.is_undefined() { Err(error(message.unwrap_or("a mandatory variable is undefined"))) } else { Ok(value) }
}

fn ternary(value: Value, yes: Value, no: Value, none: Option<Value>) -> Result<Value, Error> {
    let chosen = if defined(&value)?.is_true() { yes } else { no };
    Ok(none.filter(|_| value.is_none()).unwrap_or(chosen))
}

fn lookup(kind: &str, name: &str, options: Kwargs) -> Result<Value, Error> {
    if !["env", "ansible.builtin.env"].contains(&kind) {
        return Err(error(format!("lookup('{kind}') is not supported, only lookup('env')")));
    }
    let default = options.get::<Option<Value>>("default")?.unwrap_or_else(|| "".into());
    options.assert_all_used()?;
    Ok(std::env::var(name).map_or(default, Value::from))
}
