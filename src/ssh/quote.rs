//! Command lines that mean the same to sh, csh and fish, any of which may be the login shell.
//!
//! Those agree only on single quotes around text with no quote, `!`, line break or doubled backslash. So the real
//! command travels with such characters escaped, and /bin/sh unescapes it.

use crate::problem::{Problem, Result};
use crate::wording::shell_word;

/// A script prints this first, to separate its output from whatever the login prints.
pub const MARKER: &[u8] = b"\0scaleup\0";
/// With `exec`, a login shell can print nothing afterwards.
const UNESCAPE: &str = r#"exec /bin/sh -c 'eval "$(command printf %b "$1")"' scaleup"#;
const CLEAN: &str = include_str!("clean_env.sh");
const TERMINAL: &str = include_str!("with_tty.sh");
/// sshd hands the shell the whole line as one argument, which Linux limits.
const LONGEST_BYTES: usize = (128 << 10) - 1;

/// Returns the words that run a script in a clean environment, without most of the variables that the host exports.
pub fn script<'a>(source: &'a str, arguments: &[&'a str]) -> Vec<&'a str> {
    [&["/bin/sh", "-c", CLEAN, "scaleup", source, "scaleup"], arguments].concat()
}

pub fn plain(words: &[&str]) -> Result<String> {
    line(&[&posix(words)?])
}

/// Returns a command line for a program that insists on a terminal. Its input and output still go through pipes, so the
/// terminal can't alter them.
pub fn with_terminal(words: &[&str]) -> Result<String> {
    line(&[TERMINAL, &posix(words)?])
}

/// Returns how many bytes a word takes up in a command line, or `None` if it contains a NUL.
pub fn length(word: &str) -> Option<usize> {
    Some(escape(&shell_word(word)?).len() + 1)
}

fn posix(words: &[&str]) -> Result<String> {
    let quoted: Option<Vec<String>> = words.iter().copied().map(shell_word).collect();
    Ok(format!("exec {}", quoted.ok_or_else(|| Problem::new("a value contains a NUL character"))?.join(" ")))
}

fn line(parts: &[&str]) -> Result<String> {
    let line = parts.iter().fold(UNESCAPE.to_owned(), |line, part| format!("{line} '{}'", escape(part)));
    if line.len() > LONGEST_BYTES { Err(Problem::new("a command is too long for a host's shell")) } else { Ok(line) }
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => escaped.push_str("\\n"),
            '\'' | '\\' | '!' | '\0'..='\x1f' | '\x7f' => escaped.push_str(&format!("\\0{:03o}", u32::from(character))),
            _ => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn words_arrive_as_they_are_and_the_environment_does_not() {
        let words = ["it's", "a\nb\n", "\\", "\\\\n\\c", "!1", "\"$HOME\" `id`", "", "%s é\t\x017"];
        let line = plain(&script(r#"printf '%s\0' "${ETCD_NAME-none}" "$https_proxy" "$@""#, &words)).unwrap();
        assert!(!line.contains(['\n', '!']) && !line.contains("\\\\") && !line.contains("\\'"));

        let exported = [("ETCD_NAME", "stray"), ("https_proxy", "kept")];
        let output = Command::new("/bin/sh").args(["-c", &line]).envs(exported).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert_eq!(printed.split_terminator('\0').collect::<Vec<_>>(), [&["none", "kept"], &words[..]].concat());
    }
}
