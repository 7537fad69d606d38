//! Refuses Jinja that is too long to compile, with a clearer message than a crash of the worker would give.
//!
//! minijinja limits the nesting of brackets and blocks, but `a ~ b ~ c` and `elif` also nest, one level for each link.

use minijinja::Error;
use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::error;

const MAX_CHAIN: usize = 500;
const MAX_TOKENS: usize = 100_000;

/// Returns the number of tokens, or an estimate for a short text. Syntax errors are left to the compiler.
pub fn check(source: &str, is_expression: bool) -> Result<usize, Error> {
    if source.len() <= MAX_CHAIN {
        return Ok(source.len() / 4);
    }
    let (mut tokens, mut operators, mut branches) = (0, 0, 0);
    for (token, _) in tokenize(source, is_expression, SyntaxConfig::default()).map_while(Result::ok) {
        tokens += 1;
        match token {
            Token::VariableStart | Token::BlockStart => operators = 0,
            Token::Ident("elif") => branches += 1,
            Token::Ident("and" | "or" | "not" | "if" | "is" | "in") => operators += 1,
            Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::FloorDiv | Token::Pow | Token::Mod => {
                operators += 1
            }
            Token::Dot | Token::Tilde | Token::Pipe | Token::BracketOpen | Token::ParenOpen => operators += 1,
            _ => {}
        }
        for (count, limit, excess) in [
            (operators, MAX_CHAIN, "an expression has more than 500 operators"),
            (branches, MAX_CHAIN, "a template has more than 500 elifs"),
            (tokens, MAX_TOKENS, "a template has more than 100,000 tokens"),
        ] {
            if count > limit {
                return Err(error(excess));
            }
        }
    }
    Ok(tokens)
}
