use super::*;

const UNIT_FILE: &str = "/etc/systemd/system/etcd.service";

fn lookup(files: &[(&str, &str)]) -> impl Fn(&str) -> String {
    |path| files.iter().find(|(name, _)| *name == path).map(|(_, text)| (*text).to_owned()).unwrap_or_default()
}

fn unit(command: &str, more: &str, files: &[(&str, &str)]) -> Unit {
    let text = format!("[Service]\nExecStart={command}\n");
    let properties = format!(
        "Id=etcd.service\nLoadState=loaded\nFragmentPath={UNIT_FILE}\n{more}\nExecStart={{ path=/x ; argv[]={command} ; pid=0 }}"
    );
    let defaults = Variables::from([("ETCD_LOG_LEVEL".into(), "warn".into())]);
    Unit::of_systemd(&properties, &defaults, true, &lookup(&[files, &[(UNIT_FILE, &text)]].concat())).unwrap()
}

fn listed(settings: &Settings) -> String {
    crate::wording::joined(settings.iter().map(|(key, value)| format!("{key}={value}")), " ")
}

#[test]
fn a_flag_fed_by_its_variable_is_not_fixed() {
    let unit = unit(
        r#"/bin/bash -c N=$(nproc) /usr/bin/etcd --name="${ETCD_NAME}" $MORE"#,
        "Environment=ETCD_NAME=unit\nEnvironmentFiles=/etc/environment (x)\nEnvironmentFiles=/c (x)",
        &[("/c", "ETCD_NAME=\"a\"\nMORE=--data-dir /d"), ("/etc/environment", "https_proxy=p")],
    );
    assert_eq!(listed(&unit.settings), "data-dir=/d log-level=warn name=a");
    assert_eq!(listed(&unit.fixed_settings), "data-dir=/d");
    assert_eq!((unit.runtime, unit.config_file.as_deref(), unit.has_proxy), (Runtime::Package, Some("/c"), true));
    assert_eq!(unit.doubled_settings, ["name"]);
}

#[test]
fn a_container_gets_its_env_file_with_the_quotes_also_through_a_script() {
    let run = "/usr/bin/docker run --rm --net=host -v /srv/e/:/data:z --env-file /e --entrypoint etcd img:1";
    let script = format!("#!/bin/bash\n# etcd\n{} \"$@\"\n", run.replace(" -", " \\\n  -"));
    for command in [run, "/usr/local/bin/etcd"] {
        let unit = unit(command, "", &[("/e", "ETCD_NAME=\"a\""), ("/usr/local/bin/etcd", &script)]);
        assert_eq!((unit.runtime, unit.config_file.as_deref()), (Runtime::Docker, Some("/e")));
        assert_eq!(listed(&unit.settings), "name=\"a\"");
        assert_eq!((unit.host_path("/data/x").as_deref(), unit.host_path("/database")), (Some("/srv/e/x"), None));
        assert_eq!(unit.container.unwrap().image.as_deref(), Some("img:1"));
    }
}

#[test]
fn settings_may_be_in_the_unit_or_in_a_file_that_outranks_all() {
    let flags = unit("/opt/bin/etcd --name a", "", &[]);
    assert_eq!((flags.runtime, flags.config_format), (Runtime::Binary, ConfigFormat::Flags));
    assert_eq!(
        (flags.config_file.as_deref(), listed(&flags.fixed_settings)),
        (Some(UNIT_FILE), "log-level=warn".into())
    );

    let yaml = unit("/opt/bin/etcd --name a --config-file e.yml", "WorkingDirectory=/w", &[("/w/e.yml", "name: b")]);
    assert_eq!((yaml.config_file.as_deref(), listed(&yaml.settings)), (Some("/w/e.yml"), "name=b".into()));
}

#[test]
fn a_manifest_gives_its_flags_or_its_shells_env_file_and_a_copy_is_its_twin() {
    let pod = |name: &str, start: &str| {
        format!(
            "metadata: {{name: {name}}}\nspec:\n  volumes: [{{name: v, hostPath: {{path: /out/}}}}]\n  containers:\n  \
             - {{command: [sleep, '1']}}\n  - {{{start}, volumeMounts: [{{name: v, mountPath: /in}}]}}"
        )
    };
    let flags = pod("etcd", "command: [etcd, --name=$(N)], env: [{name: N, value: a}]");
    let shell = pod("b", r#"command: [/bin/sh, -c], args: ["set -a\nsource /in/conf\nexec etcd"]"#);
    let client = pod("api", "command: [kube-apiserver, --etcd-servers=x, --tls=/pki/etcd]");
    let manifests =
        [("/k/m/etcd.yaml.bak", &*flags), ("/k/m/etcd.yaml", &flags), ("/k/m/b.yml", &shell), ("/k/m/c", &client)];
    let manifests = manifests.into_iter().chain([("/k/m/d", "etcd: [")]).map(|(path, text)| (path, text, true));
    let [flags, shell] = &Unit::of_manifests(manifests, &lookup(&[("/out/conf", "export ETCD_NAME='b'")]))[..] else {
        panic!("two pods run etcd")
    };
    assert_eq!(
        (listed(&flags.settings), &flags.duplicate_manifests[..]),
        ("name=a".into(), &["/k/m/etcd.yaml.bak".into()][..])
    );
    assert_eq!(flags.config_file.as_deref(), Some("/k/scaleup-waiting/etcd.yaml"));
    assert_eq!((listed(&shell.settings), shell.config_file.as_deref()), ("name=b".into(), Some("/out/conf")));
}
