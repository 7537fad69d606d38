//! Mistakes in `etcd_auth` and `etcd_users` are named before any connection, and no message shows a password.

use super::{HOST_WITHOUT_KEY, Workdir};

#[test]
fn a_mistake_in_the_users_is_named_and_shows_no_password() {
    let too_many: String = (0..201).map(|n| format!("\n  u{n}: {{password: hunter2}}")).collect();
    for (variables, cause) in [
        ("etcd_auth: true", "etcd_root_password is not set"),
        ("etcd_users: hunter2", "this is not a map of users"),
        ("etcd_users: [{password: hunter2}]", "this is not a map of users"),
        ("etcd_users: {app: hunter2}", "app: this is not a map"),
        ("etcd_users: {root: {password: hunter2}}", "Set root's password in etcd_root_password"),
        ("etcd_users: {'my app': {password: hunter2}}", "a user's name of letters"),
        ("etcd_users: {app: {password: a,hunter2: b}}", "put its password in quotes"),
        ("etcd_users: {app: {pasword: hunter2}}", "Did you mean `password`?"),
        ("etcd_users: {app: {password: ''}}", "its password is empty"),
        ("etcd_users: {app: {password: [hunter2]}}", "is not one line of text"),
        ("etcd_users: {app: {password: \"hunter2\\n\"}}", "is not one line of text"),
        ("etcd_users: {app: {password: a,hunter2}}", "Put its password in quotes"),
        ("etcd_users: {app: {password: hunter2, prefixes: ['']}}", "a key prefix"),
        ("etcd_users: [{name: app, password: hunter2}, {name: app}]", "app is listed twice"),
        (&format!("etcd_users:{too_many}"), "201 users, and the limit is 200"),
    ] {
        let workdir = Workdir::with(&[("hosts", HOST_WITHOUT_KEY), ("group_vars/all.yml", variables)]);
        let (status, stdout, stderr) = workdir.run("-i hosts --dry-run");
        assert_eq!(status, 2, "{variables}\n{stderr}");
        assert!(stderr.contains(cause), "{variables}\n{stderr}");
        assert!(!(stdout + &stderr).contains("hunter2"), "{variables}\n{stderr}");
    }
}
