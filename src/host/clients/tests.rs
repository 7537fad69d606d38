use proptest::prelude::*;

use super::update::ClientUpdate;
use crate::input::proptest_support::check;
use crate::model::clients::{Endpoint, Syntax};

/// Sample configs. Each has its syntax, its text with `LIST` in place of the endpoints, and their separator.
fn layouts() -> Vec<(Syntax, &'static str, &'static str)> {
    let yaml = |path: &str| Syntax::Yaml(path.into());
    vec![
        (yaml("a urls"), "# é\nurls: [x]\na:\n  urls:\n  - LIST\n  ca: c\n", "\n  - "),
        (yaml("a urls"), "a:\r\n  urls:  # c\r\n    - \"LIST\"\r\nb: no", "\"\r\n    - \""),
        (yaml("a urls"), "b: 1\n---\na: {urls: [ 'LIST' ], c: 010}\n", "', '"),
        (yaml("a urls"), "a:\n  urls: LIST  # c\n", ","),
        (
            Syntax::Manifest,
            "spec:\n  containers:\n  - command:\n    - x\n    - --etcd-servers=LIST\n    - --etcd-servers-overrides=/e#y\n",
            ",",
        ),
        (Syntax::Manifest, r#"{"spec":{"containers":[{"args":["--etcd-servers","LIST","--v=2"]}]}}"#, ","),
        (
            Syntax::Manifest,
            "spec:\n  containers:\n  - command:\n    - sh\n    - |\n      exec x \\\n        --etcd-servers=LIST --v=2\n",
            ",",
        ),
        (
            Syntax::Flag,
            "# --etcd-servers=old\nExecStart=/x \\\n  --etcd-servers=LIST \\\n  --etcd-servers-overrides=y\n",
            ",",
        ),
        (Syntax::Flag, "ARGS=\"--v=2 --etcd-servers LIST\"", ","),
        (Syntax::Variable("ETCD".into()), "MY_ETCD=x\nEnvironment=\"ETCD=LIST\"\n", ","),
    ]
}

fn list() -> impl Strategy<Value = Vec<String>> {
    let all = [
        "https://192.0.2.1:2379",
        "https://a.example.com:2379",
        "http://[2001:db8::1]:2379",
        "b:4001",
        "https://c:2379",
    ];
    prop::sample::subsequence(all.map(str::to_owned).to_vec(), 1..=5).prop_shuffle()
}

#[test]
fn only_the_list_changes() {
    check(128, (list(), list()), |(old, new)| {
        for (syntax, layout, between) in layouts() {
            let text = |entries: &[String]| layout.replace("LIST", &entries.join(between));
            prop_assert_eq!(syntax.read(&text(&old)), Ok(old.clone()), "{}", layout);
            prop_assert_eq!(syntax.rewrite(&text(&old), &new), Ok(text(&new)));
        }
        Ok(())
    });
}

#[test]
fn a_damaged_file_is_refused_or_says_what_was_meant() {
    check(
        512,
        (list(), any::<prop::sample::Index>(), 0..4_usize, "[-\"'\\[\\]{}:,#&*|>\\\\ \n\ré]{0,3}"),
        |(new, at, cut, junk)| {
            for (syntax, layout, between) in layouts() {
                let mut characters: Vec<char> = layout.replace("LIST", &["x:1", "y:2"].join(between)).chars().collect();
                let at = at.index(characters.len());
                characters.splice(at..characters.len().min(at + cut), junk.chars());
                if let Ok(text) = syntax.rewrite(&String::from_iter(characters), &new) {
                    prop_assert_eq!(syntax.read(&text), Ok(new.clone()));
                }
            }
            Ok(())
        },
    );
}

#[test]
fn comments_stay_and_quotes_come_only_where_yaml_needs_them() {
    let rewritten = |text: &str, entries: &[&str]| {
        Syntax::Yaml("urls".into())
            .rewrite(text, &entries.iter().map(|one| (*one).to_owned()).collect::<Vec<_>>())
            .unwrap()
    };
    assert_eq!(rewritten("urls:\n- a # 1\n# c\n- b # 2\n", &["b", "d"]), "urls:\n- b # 2\n# c\n- d\n");
    assert_eq!(rewritten("urls: a:1\n", &["[::2]:1", "b:1"]), "urls: \"[::2]:1,b:1\"\n");
    assert_eq!(rewritten("{urls: a}", &["a", "b"]), "{urls: \"a,b\"}");
}

#[test]
fn a_list_that_is_not_written_out_once_is_refused() {
    for (syntax, text) in [
        (Syntax::Flag, "--etcd-servers=a --etcd-servers=b"),
        (Syntax::Flag, "--etcd-servers=https://${HOST}:2379"),
        (Syntax::Flag, "# --etcd-servers=a"),
        (Syntax::Yaml("urls".into()), "a: &a [x]\nurls: *a\n"),
        (Syntax::Yaml("urls".into()), "urls: [x"),
    ] {
        assert!(syntax.rewrite(text, &["z".into()]).is_err(), "{text}");
    }
}

#[test]
fn an_entry_needs_no_scheme_or_port() {
    let parts = |text| Endpoint::parse(text).map(|one| (one.tls, one.address.to_string(), one.port));
    assert_eq!(parts("https://a.example.com:1/"), Some((Some(true), "a.example.com".into(), Some(1))));
    assert_eq!(parts("192.0.2.1"), Some((None, "192.0.2.1".into(), None)));
    assert_eq!(parts("unix://a"), None);
}

#[test]
fn the_first_version_of_the_mark_is_read_and_written() {
    let (mark, backups) =
        (r#"{"version":1,"backups":"/var/backups/scaleup/x/clients/1"}"#, "/var/backups/scaleup/x/clients/1");
    assert_eq!(
        (ClientUpdate::text(backups, &super::Program::default()), ClientUpdate::backups_in(mark)),
        (mark.into(), Some(backups.into()))
    );
    assert_eq!(ClientUpdate::backups_in(r#"{"version":1,"backups":"/etc"}"#), None);
}

#[test]
fn kubeadms_http_endpoints_follow_its_endpoints() {
    let config = |host: &str, http: &str| {
        let http = http.replace("HOST", host);
        format!("etcd:\n  external:\n    endpoints:\n    - https://{host}:2379\n    httpEndpoints:\n    - {http}\n")
    };
    for http in ["http://HOST:2381", "https://HOST:2379"] {
        let syntax = Syntax::Yaml("etcd external endpoints".into());
        let rewritten = syntax.rewrite(&config("192.0.2.1", http), &["https://192.0.2.2:2379".into()]);
        assert_eq!(rewritten.unwrap(), config("192.0.2.2", http));
    }
}
