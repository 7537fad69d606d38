use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::proptest_support::{awkward, block, check, damaged, flow, shell_prints, value};
use super::{Origin, jinja, yaml};
use crate::wording::{joined, shell_word};

#[test]
fn a_shell_word_reaches_a_real_shell_as_it_is() {
    check(64, vec(awkward(), 1..40), |words| {
        let quoted = joined(words.iter().map(|word| shell_word(word).unwrap()), " ");
        prop_assert_eq!(&shell_prints(&format!(r"printf '%s\0' {quoted}")), &words);

        let scope = jinja::Scope::default().with("words", &words);
        let script = jinja::expand(r"printf '%s\0' {{ words | map('quote') | join(' ') }}", &scope).unwrap();
        prop_assert_eq!(shell_prints(&script), words);
        Ok(())
    });
    assert_eq!(shell_word("a\0b"), None);
}

#[test]
fn yaml_reads_back_in_both_styles() {
    check(256, value(), |value| {
        for text in [block(&value, 0), flow(&value, "~")] {
            prop_assert_eq!(&yaml::parse(&text, &Origin::new("f"))?.value.to_json(), &value, "{}", text);
        }
        Ok(())
    });
}

#[test]
fn a_value_that_jinja_inserts_is_not_expanded_again() {
    check(256, (awkward(), select(&["", "{{ 1 }}", "{% x", "\n"][..])), |(text, tail)| {
        let text = text + tail;
        let scope = jinja::Scope::default().with("text", &text);
        prop_assert_eq!(&jinja::expand("{{ text }}", &scope)?, &text);
        prop_assert_eq!(jinja::expand("<{{ text }}", &scope)?, format!("<{text}"));
        Ok(())
    });
}

#[test]
fn damaged_jinja_is_expanded_or_explained() {
    const VALID: &[&str] = &[
        "{{ list[0] ~ text | upper | quote }}",
        "{{ {'é': list * 2}['é'][1:] }}",
        "{% for x in list if x %}{{ loop.index }}{{ text.split('a') }}{% else %}-{% endfor %}",
        "{% macro m(n) %}{{ m(n - 1) if n else text | basename }}{% endmacro %}{{ m(3) }}",
    ];
    const WORDS: &[&str] = &["{{", "}}", "{%", "%}", "(", ")", "-", "99999999999", "**", "/0", ".x", "|bool", "é", ""];
    let scope = jinja::Scope::default().with("text", "a/b").with("list", [1, 2]);
    check(512, damaged(select(VALID).prop_map(str::to_owned), WORDS), |text| {
        let problem = jinja::expand(&text, &scope).err();
        prop_assert!(problem.is_none_or(|problem| !problem.cause.is_empty() && !problem.cause.contains("__value")));
        Ok(())
    });
}
