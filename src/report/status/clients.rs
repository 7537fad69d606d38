//! The table of clients in `status`.

use console::style;

use super::days_until;
use crate::model::clients::ProgramKind;
use crate::plan::ClientStatus;
use crate::report::text::{printable, table};

/// Returns the table with an empty line before it, or an empty string if there are no clients.
pub fn human(clients: &[ClientStatus], now: i64) -> String {
    if clients.is_empty() {
        return String::new();
    }
    let row = |client: &ClientStatus| {
        let reach = match client.reaches_etcd {
            _ if client.program == ProgramKind::Kubeadm => style("-"),
            _ if !client.running => style("stopped"),
            Some(true) => style("reached").green(),
            Some(false) => style("NOT REACHED").red(),
            None => style("unknown").yellow(),
        };
        let list = match client.list_is_current {
            Some(true) => style("current"),
            Some(false) => style("OUT OF DATE").red(),
            None => style("unknown").yellow(),
        };
        let certificate = client.certificate_expires.map_or("-".to_owned(), |at| days_until(at, now));
        vec![printable(&client.host), client.program.to_string(), reach.to_string(), list.to_string(), certificate]
    };
    let header = ["CLIENT", "PROGRAM", "ETCD", "ENDPOINTS", "CERT"].map(str::to_owned).to_vec();
    format!("\n\n{}", table(&[header].into_iter().chain(clients.iter().map(row)).collect::<Vec<_>>()).join("\n"))
}
