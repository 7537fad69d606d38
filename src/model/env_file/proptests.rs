use proptest::collection::btree_map;
use proptest::prelude::*;

use super::{Dialect, Variables, can_carry, is_variable_name};
use crate::input::proptest_support::{awkward, check, damaged, shell_prints};

const DIALECTS: [Dialect; 2] = [Dialect::Systemd, Dialect::Container];

fn variables() -> impl Strategy<Value = Variables> {
    btree_map((0..99).prop_map(|number| format!("ETCD_{number}")), awkward(), 0..12)
}

/// Leaves out the values that are refused.
fn written(dialect: Dialect, variables: &Variables) -> String {
    variables
        .iter()
        .filter_map(|(name, value)| Some(format!("# {name}='\n{name}={}\n", dialect.spell(value)?)))
        .collect()
}

#[test]
fn a_value_reads_back_or_is_refused() {
    check(256, variables(), |all| {
        let mut carried = all.clone();
        carried.retain(|_, value| can_carry(value));
        prop_assert!(carried.values().all(|value| !value.contains(['\n', '\r', '\u{ffff}'])), "{:?}", carried);
        for dialect in DIALECTS {
            prop_assert_eq!(&dialect.parse(&written(dialect, &all)), &carried);
        }
        Ok(())
    });
}

/// Operators source these files to get etcdctl's settings.
#[test]
fn a_real_shell_reads_a_packages_file_as_systemd_does() {
    check(64, variables(), |mut variables| {
        variables.retain(|_, value| can_carry(value));
        let prints: String = variables.keys().map(|name| format!("printf '%s\\0' \"${name}\"\n")).collect();
        let printed = shell_prints(&(written(Dialect::Systemd, &variables) + &prints));
        prop_assert_eq!(printed, variables.into_values().collect::<Vec<_>>());
        Ok(())
    });
}

#[test]
fn what_is_read_from_a_damaged_file_can_be_written_again() {
    const WORDS: &[&str] = &["\"", "'", "\\", "\\\n", "\n", "\r\n", "=", " ", "é", "\nA=", ""];
    check(512, damaged(variables().prop_map(|variables| written(Dialect::Systemd, &variables)), WORDS), |text| {
        for dialect in DIALECTS {
            let mut read = dialect.parse(&text);
            prop_assert!(read.keys().all(|name| is_variable_name(name)));
            read.retain(|_, value| can_carry(value));
            prop_assert_eq!(dialect.parse(&written(dialect, &read)), read);
        }
        Ok(())
    });
}
