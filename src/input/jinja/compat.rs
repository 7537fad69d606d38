//! Rewrites Jinja where Ansible's dialect differs from minijinja's in a way that no setting covers.

use std::borrow::Cow;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

/// The name of a Jinja function that follows keys into a value, and returns undefined as soon as one step is undefined.
pub const REACH: &str = "__reach";

/// Doubles the backslashes in strings between `{{` and `}}`. Ansible takes them literally there, as in `'\1'`.
pub fn with_plain_backslashes(source: &str) -> Cow<'_, str> {
    if !source.contains('\\') {
        return source.into();
    }
    let (mut result, mut is_inside, mut quote, mut previous) = (String::new(), false, None, ' ');
    for next in source.chars() {
        result.push(next);
        match (quote, previous, next) {
            (Some(_), _, '\\') => result.push('\\'),
            (Some(open), _, _) => quote = (next != open).then_some(open),
            (None, '{', '{') => is_inside = true,
            (None, '}', '}') => is_inside = false,
            (None, _, '\'' | '"') if is_inside => quote = Some(next),
            _ => {}
        }
        previous = next;
    }
    result.into()
}

/// In Ansible `a.b | default(c.d)` and `a.b is defined` work when `a` or `c` is undefined. Strict minijinja fails at
/// the dot, so such a path becomes `__reach(a, 'b')`.
pub fn with_guarded_paths(source: &str) -> Cow<'_, str> {
    if !["default", "defined", "d("].iter().any(|word| source.contains(word)) {
        return source.into();
    }
    let (tokens, spans): (Vec<Token<'_>>, Vec<_>) =
        tokenize(source, false, SyntaxConfig::default()).map_while(Result::ok).unzip();
    let offset = |index: usize| spans[index].start_offset as usize;
    let end_offset = |index: usize| spans[index].end_offset as usize;
    let (mut result, mut copied, mut index) = (String::new(), 0, 0);
    while index < tokens.len() {
        let steps = steps_from(&tokens, index);
        let Some(&(_, last)) = steps.last().filter(|(_, last)| is_guarded(&tokens[..index], &tokens[last + 1..]))
        else {
            index += 1;
            continue;
        };
        result.extend([&source[copied..offset(index)], REACH, "(", &source[offset(index)..end_offset(index)]]);
        for (first, last) in steps {
            result += &match tokens[last] {
                Token::Ident(name) => format!(", '{name}'"),
                _ => format!(", {}", &source[end_offset(first)..offset(last)]),
            };
        }
        result.push(')');
        (copied, index) = (end_offset(last), last + 1);
    }
    (result + &source[copied..]).into()
}

/// The first and last token of each `.name` and `[key]` after the variable at `start`.
fn steps_from(tokens: &[Token<'_>], start: usize) -> Vec<(usize, usize)> {
    let (mut steps, mut next) = (Vec::new(), start + 1);
    let is_keyword = |name| ["in", "not", "and", "or", "if", "else", "elif", "is"].contains(&name);
    if !matches!(tokens[start], Token::Ident(name) if !is_keyword(name))
        || matches!(tokens[..start], [.., Token::Dot | Token::Pipe | Token::Ident("is")])
    {
        return steps;
    }
    loop {
        let length = match &tokens[next..] {
            [Token::Dot, Token::Ident(_), ..] => Some(1),
            rest @ [Token::BracketOpen, ..] => subscript_length(rest),
            _ => None,
        };
        let Some(length) = length else { return steps };
        steps.push((next, next + length));
        next += length + 1;
    }
}

/// Returns the position of the closing bracket, or `None` for a slice or a key too long to be worth the search.
fn subscript_length(tokens: &[Token<'_>]) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().take(64).take_while(|token| !matches!(token, Token::Colon)).position(|token| {
        depth += i32::from(matches!(token, Token::BracketOpen)) - i32::from(matches!(token, Token::BracketClose));
        depth == 0
    })
}

fn is_guarded(before: &[Token<'_>], after: &[Token<'_>]) -> bool {
    use Token::{Comma, Ident, ParenClose, ParenOpen, Pipe};
    matches!(
        (before, after),
        (_, [Pipe, Ident("default" | "d"), ..])
            | (_, [Ident("is"), Ident("defined" | "undefined"), ..])
            | (_, [Ident("is"), Ident("not"), Ident("defined" | "undefined"), ..])
            | ([.., Pipe, Ident("default" | "d"), ParenOpen], [ParenClose | Comma, ..])
    )
}
