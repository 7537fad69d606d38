//! ProxyJump's list of bastions, and ProxyCommand's process.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::task::JoinHandle;

use super::config::{Config, Destination, Proxy};
use super::exec::last_lines;
use super::tunnel;
use super::tunnel::Tunnel;
use crate::problem::{Problem, Result};

const MOST_HOPS: usize = 8;
const MOST_ERROR_BYTES: u64 = 64 << 10;
const LAST_WORDS_DEADLINE: Duration = Duration::from_secs(1);
/// Runs a ProxyCommand in the user's shell with SIGINT ignored. After the first Ctrl-C the current step runs to its
/// end, and still needs the connection. The command keeps the terminal, for its own prompts.
const IN_THE_USERS_SHELL: &str = r#"trap '' INT; exec "${SHELL:-/bin/sh}" -c "exec $0""#;

/// Returns a host's bastions, in the order in which they are connected to. As with ssh, the only one of the host's own
/// options that applies to them is `-F`.
pub async fn bastions(config: &Config, destination: &Destination) -> Result<Vec<Config>> {
    let mut hops: Vec<Config> = Vec::new();
    while let Some(Proxy::Jump(list)) = &hops.first().unwrap_or(config).proxy {
        if hops.len() == MOST_HOPS {
            return Err(Problem::new(format!(
                "ProxyJump leads through more than {MOST_HOPS} bastions, or in a circle"
            ))
            .remedy("Give the first bastion `ProxyJump none`."));
        }
        let (earlier, last) = list.rsplit_once(',').map_or((None, &list[..]), |(earlier, last)| (Some(earlier), last));
        let unreadable =
            || Problem::new(format!("`{last}` in ProxyJump is not [user@]host[:port]")).remedy("Correct it.");
        let mut hop = parse_hop(last).ok_or_else(unreadable)?;
        hop.arguments.extend(config_file(&destination.arguments).map(|file| format!("-F{file}")));
        hop.arguments.extend(earlier.map(|earlier| format!("-J{earlier}")));
        let resolved = Config::resolve(&hop).await.map_err(|problem| problem.context(format!("the bastion {last}")))?;
        hops.insert(0, resolved);
    }
    Ok(hops)
}

fn config_file(arguments: &[String]) -> Option<&str> {
    let at = arguments.iter().rposition(|word| word.starts_with("-F"))?;
    Some(&arguments[at][2..]).filter(|attached| !attached.is_empty()).or(arguments.get(at + 1).map(String::as_str))
}

fn parse_hop(text: &str) -> Option<Destination> {
    let text = text.strip_prefix("ssh://").unwrap_or(text);
    let (user, place) = text.rsplit_once('@').map_or((None, text), |(user, place)| (Some(user.to_owned()), place));
    let (host, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (place, None),
    };
    let host = Some(host.trim_matches(['[', ']']).to_owned()).filter(|host| !host.is_empty())?;
    Some(Destination { host, port, user, ..Destination::default() })
}

/// What a ProxyCommand prints on stderr.
pub struct ProxyStderr(JoinHandle<Vec<u8>>);

impl ProxyStderr {
    /// Returns the last lines of stderr. Call this after the command's stream has been dropped.
    pub async fn lines(self) -> Vec<String> {
        last_lines(
            &tokio::time::timeout(LAST_WORDS_DEADLINE, self.0).await.into_iter().flatten().next().unwrap_or_default(),
        )
    }
}

/// Starts a ProxyCommand. The process is killed when the stream is dropped.
pub fn run(command: &str) -> std::io::Result<(Tunnel, ProxyStderr)> {
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", IN_THE_USERS_SHELL, command]).kill_on_drop(true);
    let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (Some(input), Some(output), Some(mut errors)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(std::io::ErrorKind::BrokenPipe.into());
    };
    let proxy_stderr = tokio::spawn(async move {
        let mut kept = Vec::new();
        (&mut errors).take(MOST_ERROR_BYTES).read_to_end(&mut kept).await.ok();
        tokio::io::copy(&mut errors, &mut tokio::io::sink()).await.ok();
        kept
    });
    // The command may close its output a moment before it prints the reason, so it is not killed at once.
    let proxy_child = ProxyChild(Some(child));
    Ok((tunnel::with_slack(tokio::io::join(output, input), proxy_child), ProxyStderr(proxy_stderr)))
}

/// A ProxyCommand's process. When dropped, it gets a moment to exit by itself before it is killed.
struct ProxyChild(Option<tokio::process::Child>);

impl Drop for ProxyChild {
    fn drop(&mut self) {
        if let (Some(mut child), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { tokio::time::timeout(LAST_WORDS_DEADLINE / 2, child.wait()).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hop_is_read_in_each_of_its_spellings() {
        let read = |text| parse_hop(text).map(|hop| (hop.user.unwrap_or_default(), hop.host, hop.port));
        assert_eq!(read("a.example.com"), Some(("".into(), "a.example.com".into(), None)));
        assert_eq!(read("ssh://me@corp@[192.0.2.1]:2222"), Some(("me@corp".into(), "192.0.2.1".into(), Some(2222))));
        assert_eq!(read("me@[2001:db8::1]"), Some(("me".into(), "2001:db8::1".into(), None)));
        assert_eq!((read("a:port"), read("me@")), (None, None));
    }
}
