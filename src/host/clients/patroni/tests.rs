use super::*;

const TWO: [&str; 2] = ["192.0.2.1:2379", "[2001:db8::2]:2379"];

fn patroni(files: &[(Format, &str)]) -> Patroni {
    let file = |(at, (format, text)): (usize, &(Format, &str))| ConfigFile {
        path: format!("/{at}"),
        format: *format,
        text: (*text).to_owned(),
    };
    Patroni { config: Config(files.iter().enumerate().map(file).collect()), ..Patroni::default() }
}

fn texts_after(files: &[(Format, &str)], edit: &Edit<'_>) -> Vec<String> {
    let edited = patroni(files).edited(&["a:2379".into()], edit).unwrap();
    edited.into_iter().map(|file| file.after).collect()
}

#[test]
fn every_form_of_the_list_becomes_hosts_where_it_stands() {
    let endpoints = TWO.map(String::from);
    let edit = Edit { endpoints: Some(&endpoints), ..Edit::default() };
    let (yaml, variable) = (TWO.join(","), format!("PATRONI_ETCD3_HOSTS=\"['{}']\"", TWO.join("','")));
    for (format, before, after) in [
        (Format::Yaml, "etcd3:\n  host: a  # c\n", format!("etcd3:\n  hosts: \"{yaml}\"  # c\n")),
        (Format::Yaml, "etcd3: {url: 'https://a'}", format!("etcd3: {{protocol: https, hosts: \"{yaml}\"}}")),
        (Format::EnvFile, "A=1\r\nPATRONI_ETCD3_HOSTS='a'\r\nB=2", format!("A=1\r\n{variable}\r\nB=2")),
        (Format::EnvFile, "PATRONI_ETCD3_HOST=a\nB=2", format!("B=2\n{variable}\n")),
    ] {
        assert_eq!(texts_after(&[(format, before)], &edit), [after.as_str()]);
        assert_eq!(patroni(&[(format, &after)]).config.hosts("etcd3").unwrap(), TWO);
    }
    let unit = "[Service]\nEnvironment=A=1 PATRONI_ETCD3_HOST=a\n[Install]\nWantedBy=x";
    let edited = patroni(&[(Format::Unit, &texts_after(&[(Format::Unit, unit)], &edit)[0])]).config;
    assert_eq!((edited.hosts("etcd3").unwrap(), edited.get("etcd3 host")), (endpoints.to_vec(), None));
    assert!(edited.0[0].text.contains("A=1"));
}

#[test]
fn a_login_in_a_url_outlives_that_url() {
    let edit = Edit { uses_tls: Some(true), ..Edit::default() };
    let after = texts_after(&[(Format::Yaml, "etcd3:\n  url: http://me:p@ss@a:2379\n")], &edit);
    assert_eq!(after, ["etcd3:\n  protocol: https\n  username: \"me\"\n  password: \"p@ss\"\n  hosts: \"a:2379\"\n"]);
}

#[test]
fn a_password_never_goes_into_a_unit() {
    let password = "hush".into();
    let edit = Edit { login: Some(Login::As { user: "me", password: &password }), ..Edit::default() };
    let unit = (Format::Unit, "[Service]\nEnvironment=PATRONI_ETCD3_HOSTS=a\n");
    assert!(patroni(&[unit]).edited(&[], &edit).err().unwrap().contains("shows to every user"));

    let edited = patroni(&[(Format::Yaml, "scope: x\n"), unit]).edited(&[], &edit).unwrap();
    assert!(matches!(&edited[..], [file] if file.path == "/0" && file.gains_password));
    assert_eq!(edited[0].after, "scope: x\netcd3:\n  username: \"me\"\n  password: \"hush\"\n");
}
