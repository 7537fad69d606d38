use super::*;

const ENV_FILE: &str = "ETCD_NAME=007\nETCD_CORS=\"a b$c%d\"\nETCD_PEER_CLIENT_CERT_AUTH=true\nETCD_PROXY=off\n\
                        ETCD_ADVERTISE_CLIENT_URLS=https://new:1\nETCD_LOG_OUTPUTS=a,b\nETCD_MAX_WALS=5\nGOGC=50\n";

fn carried(format: ConfigFormat, frame: &str) -> String {
    format.carry(ENV_FILE, frame, &Settings::default()).unwrap()
}

#[test]
fn an_env_file_leaves_out_what_a_flag_gives() {
    let fixed = Settings::from_flags(&["--name=a".into()]);
    let text = ConfigFormat::Environment.carry("ETCD_NAME=a\n# b\nETCD_NAMES=c\n", "", &fixed).unwrap();
    assert_eq!(text, "# b\nETCD_NAMES=c\n");
}

#[test]
fn yaml_has_etcds_types_and_sections_and_reads_back() {
    let text = carried(ConfigFormat::Yaml, "");
    for part in ["name: '007'\n", "proxy: 'off'\n", "max-wals: 5\n", "log-outputs:\n- a\n- b\n"] {
        assert!(text.contains(part), "{text}");
    }
    assert!(text.contains("peer-transport-security:\n  client-cert-auth: true\n"), "{text}");
    assert_eq!(yaml::read(&text), Some(Settings::from_variables(&Dialect::Systemd.parse(ENV_FILE))));
    assert!(yaml::is_own(&text) && !yaml::is_own(&text.replace("007", "008")));
    assert_eq!(["", "[a]", "a: ["].map(yaml::read), [None, None, None]);
}

#[test]
fn yaml_has_durations_in_nanoseconds_and_switches_as_booleans() {
    let text =
        yaml::write(&Settings::from_flags(&["--grpc-keepalive-timeout=1m".into(), "--pre-vote=1".into()])).unwrap();
    assert!(text.ends_with("grpc-keepalive-timeout: 60000000000\npre-vote: true\n"), "{text}");
    assert_eq!(yaml::read(&text).unwrap().get("grpc-keepalive-timeout"), Some("1m"));
}

#[test]
fn a_unit_keeps_all_but_its_settings() {
    let unit = "[Service]\nEnvironment=ETCD_NAME=old \"A=b %H\"\nExecStart=\nExecStart=/usr/bin/nice /opt/etcd \\\n\
                # why\n  --data-dir /var/lib/etcd \\\n  --name old\nRestart=always\n";
    let expected = "[Service]\nEnvironment=\"A=b %H\"\nExecStart=\nEnvironment=\"GOGC=50\"\nExecStart=/usr/bin/nice /opt/etcd \\\n  \
                    --advertise-client-urls=https://new:1 \\\n  \"--cors=a b$$c%%d\" \\\n  --log-outputs=a,b \\\n  --max-wals=5 \\\n  \
                    --name=007 \\\n  --peer-client-cert-auth=true \\\n  --proxy=off\nRestart=always\n";
    assert_eq!(carried(ConfigFormat::Flags, unit), expected);
    assert_eq!(carried(ConfigFormat::Flags, expected), expected);
    for (command, can_carry) in [
        ("/bin/sh -c 'exec /opt/etcd --name a'", false),
        ("/usr/bin/docker run --name etcd --entrypoint /bin/etcd image --name a", false),
        ("/usr/bin/docker run --name etcd -v /a:/var/lib/etcd image /bin/etcd --name a", true),
        ("/usr/bin/docker run --name etcd image /bin/etcd --data-dir /var/lib/etcd --name a", true),
    ] {
        let written = flags::write(&format!("ExecStart={command}"), &Settings::default(), &Variables::new());
        assert_eq!(written.map(|unit| unit.ends_with("image /bin/etcd\n")), can_carry.then_some(true), "{command}");
    }
}

#[test]
fn a_manifest_keeps_all_but_its_settings() {
    let pod = "metadata: {annotations: {kubeadm.kubernetes.io/etcd.advertise-client-urls: old}}\nspec:\n  containers:\n  \
               - {command: [/bin/etcd], args: [--name=old], image: i, env: [{name: ETCD_NAME, value: old}, {name: ETCD_MAX_WALS, value: '5'}]}";
    let text = carried(ConfigFormat::Manifest, pod);
    for part in ["client-urls: https://new:1\n", "- /bin/etcd\n", "- --cors=a b$$c%d\n", "image: i\n", "value: '50'\n"]
    {
        assert!(text.contains(part), "{text}");
    }
    assert!(!text.contains("old") && !text.contains("--max-wals") && text.contains("ETCD_MAX_WALS"), "{text}");
    assert!(ConfigFormat::Manifest.carry(ENV_FILE, "spec: 1", &Settings::default()).is_err());
}
