//! Tests the worker process that expands Jinja. One template is a named pipe, which pauses a render while the test
//! inspects the worker.

use std::fs::{File, read_to_string};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, getpgid, kill_process};

use super::Workdir;

/// Starts a render, and returns scaleup, its idle worker, and the pipe from which scaleup is waiting to read a
/// template.
fn paused_render(workdir: &Workdir) -> (Child, Pid, File) {
    workdir.write("own/unused", "");
    assert!(workdir.command("mkfifo").arg("own/etcd.conf.j2").status().unwrap().success());
    let mut command = workdir.command(env!("CARGO_BIN_EXE_scaleup"));
    command.args("-i hosts.yml render --dest-dir site --templates own --vault-password-file password".split(' '));
    command.args(["-e", "etcd_image={{ old_format }}"]).stdout(Stdio::null()).stderr(Stdio::piped());
    let scaleup = command.process_group(0).spawn().unwrap();
    let (sender, opened) = std::sync::mpsc::channel();
    let pipe = workdir.0.path().join("own/etcd.conf.j2");
    std::thread::spawn(move || sender.send(File::options().write(true).open(pipe).unwrap()));
    let pipe = opened.recv_timeout(std::time::Duration::from_secs(180)).unwrap();
    let is_child = |pid: &i32| {
        let status = read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{}\n", scaleup.id()))
    };
    let mut pids =
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let worker = Pid::from_raw(pids.find(is_child).unwrap()).unwrap();
    (scaleup, worker, pipe)
}

fn resume(scaleup: Child, mut pipe: File) -> (Option<i32>, String) {
    pipe.write_all(include_bytes!("../../templates/etcd.conf.j2")).unwrap();
    drop(pipe);
    let output = scaleup.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_worker_shows_no_secret_dumps_no_core_and_is_out_of_reach_of_ctrl_c() {
    let workdir = Workdir::with_sample("vault");
    let (scaleup, worker, pipe) = paused_render(&workdir);
    let read = |name: &str| read_to_string(format!("/proc/{}/{name}", worker.as_raw_nonzero())).unwrap();
    assert_eq!(read("cmdline"), "scaleup\0--internal-jinja-worker\0");
    let limits = read("limits").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(limits.contains("core file size 0 ") && limits.contains("data size 268435456 "), "{limits}");
    assert_eq!(getpgid(Some(worker)).unwrap(), worker);
    assert_eq!(resume(scaleup, pipe).0, Some(0));
}

/// systemd stops a service by sending SIGTERM to all its processes, and scaleup must still finish its current step.
#[test]
fn a_worker_that_is_killed_is_replaced() {
    let workdir = Workdir::with_sample("vault");
    let (scaleup, worker, pipe) = paused_render(&workdir);
    kill_process(worker, Signal::TERM).unwrap();
    let (status, stderr) = resume(scaleup, pipe);
    assert_eq!(status, Some(0), "{stderr}");
}

#[test]
fn a_worker_that_stands_still_is_given_up() {
    let workdir = Workdir::with_sample("vault");
    let (scaleup, worker, pipe) = paused_render(&workdir);
    kill_process(worker, Signal::STOP).unwrap();
    let (status, stderr) = resume(scaleup, pipe);
    assert!(status == Some(2) && stderr.contains("it had not finished after 5 seconds"), "{stderr}");
}

#[test]
fn an_expression_that_ends_the_worker_does_not_fail_the_next() {
    let hosts = "a etcd_image='{{ [1] | tojson(99999999999) }}' etcd_tls='{{ 6 * 7 }}'";
    Workdir::with(&[("hosts", hosts)])
        .rejects("-i hosts render --dest-dir site", &["it ran out of memory", "etcd_tls: `42` is not true or false"]);
}
