//! The models of the scripts that deal with a managed client. The only simulated client is a program whose config file
//! comes from the operator's template, and lists the members' URLs.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::machine::{File, Machine};
use super::scripts::Output;

pub const CLIENT_CONFIG: &str = "/etc/app/endpoints";

impl Machine {
    /// Gives this host a client, which has loaded `endpoints`.
    pub fn start_client(&mut self, endpoints: &str) {
        self.files.insert(CLIENT_CONFIG.into(), File::of_root(endpoints));
        self.reload_client();
    }

    pub fn reload_client(&mut self) {
        self.client_endpoints = self.read(CLIENT_CONFIG);
    }

    pub fn emit_client_facts(&self, out: &mut Output) {
        self.emit_identity(out);
        out.emit("addresses", self.address.to_string());
        if let Some(config) = self.read(CLIENT_CONFIG) {
            out.emit("rendered_folder", "");
            out.emit(&format!("exact:{CLIENT_CONFIG}"), &*config);
        }
        for path in self.files_under("/var/lib/scaleup/repointing-") {
            out.emit(&format!("mark:{path}"), &*self.files[path].text);
        }
    }

    pub fn change_client_files(&mut self, arguments: &[&str], input: &[u8], out: &mut Output) {
        let backups = format!("{}/old", arguments[2]);
        if arguments[1] == "restore" {
            let before = self.read(CLIENT_CONFIG);
            self.restore_file(&backups, CLIENT_CONFIG);
            if self.read(CLIENT_CONFIG) != before {
                out.emit("restored", CLIENT_CONFIG);
            }
            return;
        }
        self.write_mark(&arguments[3..5]);
        for ([path, ..], line) in arguments[5..].as_chunks::<4>().0.iter().zip(str::from_utf8(input).unwrap().lines()) {
            let text = String::from_utf8(BASE64_STANDARD.decode(line).unwrap()).unwrap();
            let before = self.files.insert((*path).into(), File::of_root(&text));
            self.keep(before, format!("{backups}{path}"));
        }
    }
}
