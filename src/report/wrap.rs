//! Wraps text between words to fit a terminal. Output to a pipe is not wrapped, so that grep finds whole sentences.

use console::Term;
use textwrap::core::Word;
use textwrap::{Options, WordSeparator, WordSplitter};

use crate::input::vault_mask::masked;

/// On a narrower terminal text is not wrapped, since each line would hold about one word.
const NARROWEST: u16 = 40;

/// Wraps `text` to the width of `stream`. Continuation lines start with `indent`.
pub fn fold(text: &str, indent: &str, stream: &Term) -> String {
    match stream.size_checked().filter(|(_, columns)| *columns >= NARROWEST) {
        // Mask secrets first, since one with a line break in it would no longer be recognised.
        Some((_, columns)) => fold_at(&masked(text), indent, columns.into()),
        None => text.to_owned(),
    }
}

fn fold_at(text: &str, indent: &str, columns: usize) -> String {
    let options = Options::new(columns)
        .subsequent_indent(indent)
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation)
        .word_separator(WordSeparator::Custom(words));
    text.split('\n').map(|line| textwrap::fill(line, &options)).collect::<Vec<_>>().join("\n")
}

/// A command between backticks is one word, so that it can be copied.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let mut is_quoted = false;
    let ends_word = move |letter: char| {
        is_quoted ^= letter == '`';
        letter == ' ' && !is_quoted
    };
    Box::new(line.split_inclusive(ends_word).map(Word::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_flags_and_paths_stay_whole() {
        let text =
            "  Run `scaleup recover --assume-dead a` or use --from-snapshot /var/backups/scaleup/first.db.\nThen wait.";
        let folded = "  Run\n  `scaleup recover --assume-dead a`\n  or use\n  --from-snapshot\n  /var/backups/scaleup/first.db.\nThen wait.";
        assert_eq!(fold_at(text, "  ", 20), folded);
    }
}
