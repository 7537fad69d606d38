//! Finds the model of a script by the script's name. Each model emits the records that the real script would.

use crate::simulation::world::World;

/// What a script printed, or the error with which it failed.
pub type ScriptResult = Result<Vec<u8>, String>;

#[derive(Default)]
pub struct Output(pub Vec<u8>);

impl Output {
    pub fn emit(&mut self, key: &str, value: impl AsRef<[u8]>) {
        for part in [key.as_bytes(), value.as_ref()] {
            self.0.extend_from_slice(part);
            self.0.push(0);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Script<'a> {
    pub host: usize,
    pub name: &'a str,
    pub arguments: &'a [&'a str],
    pub input: &'a [u8],
}

impl World {
    pub fn run_script(&mut self, script: &Script<'_>) -> ScriptResult {
        let (Script { host, name, arguments, input }, mut output) = (*script, Output::default());
        let (machine, out) = (&mut self.machines[host], &mut output);
        match name {
            "facts.sh" if arguments.is_empty() => self.emit_facts(host, out),
            "state.sh" => self.emit_service_state(host, out),
            "service.sh" => self.run_service_steps(host, &arguments[2..], out)?,
            "journal_since.sh" | "journal_tail.sh" => out.emit("journal", machine.journal.join("\n")),
            "install_package.sh" => machine.install_package(arguments, out),
            "available_versions.sh" => out.emit("versions", "3.3.15\n3.5.36\n3.6.17\n3.7.4"),

            "read.sh" => machine.read_files(arguments, out),
            "put.sh" => machine.put_files(arguments, input),
            "restore.sh" => arguments[1..].iter().for_each(|path| machine.restore_file(arguments[0], path)),
            "delete.sh" => machine.delete_files(arguments, out),
            "write.sh" => machine.write_mark(arguments),
            "key_copies.sh" => machine.find_key_copies(arguments, out),
            "installer_files.sh" => machine.find_certificates(arguments[1], out),
            "named_paths.sh" => machine.find_missing_files(&arguments[2..], out),

            "data_dirs.sh" => machine.inspect(arguments, out),
            "check_storage.sh" => machine.check_storage(arguments[0], out),
            "wal_list.sh" => machine.list_data(arguments[0], out),
            "wal_tail.sh" => machine.read_log_tail(arguments[0], out),
            "download.sh" => return machine.download(arguments[0]),
            "wal_append.sh" => machine.append_to_log(arguments),
            "set_aside.sh" => machine.set_aside(arguments, out),
            "remove_scratch.sh" => machine.remove_scratch(arguments[0]),
            "snapshot_save.sh" => self.save_snapshot(host, arguments[0], input)?,
            "snapshot_restore.sh" => self.unpack_snapshot(host, arguments, out)?,
            "install_restored.sh" => machine.install_restored(arguments)?,

            // The clients' facts.sh has the same name as the members'.
            "facts.sh" => machine.emit_client_facts(out),
            "files.sh" => machine.change_client_files(arguments, input, out),
            "command.sh" if arguments[2] == "reload" => machine.reload_client(),
            "command.sh" if arguments[2] == "check" => {}

            // These deal with what is not simulated: permissions, firewalls, names, sockets and the size of the data.
            "create_user.sh" | "fix_permissions.sh" | "provide_folders.sh" | "find_firewall.sh" | "resolve.sh" => {}
            "nameservers.sh" | "sockets.sh" | "close_peer_sockets.sh" | "catch_up_progress.sh" => {}
            "time_syncs.sh" => {}
            _ => panic!("the simulation doesn't know the script {name}"),
        }
        Ok(output.0)
    }
}
