//! Refuses a body that spawns a task. The attempt cannot see what a task sends.

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Block, Error, Expr, Result, Token};

use super::options::Options;
use crate::tokens::{is_member, is_punct};

const MESSAGE: &str = "a retry would spawn this task again, and repeat its writes unseen; await the work here with `join!` or a `buffered` stream, or spawn in the caller and annotate the task's function; if the task is safe to repeat, write `start_over = true`";

pub fn refuse(block: &Block, options: &Options) -> Result<()> {
    if options.is_single_attempt() || options.is_true("start_over") {
        return Ok(());
    }
    find(block.to_token_stream()).map_or(Ok(()), |span| Err(Error::new(span, MESSAGE)))
}

/// Searches the tokens, so that it also sees into macros.
fn find(tokens: TokenStream) -> Option<Span> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    tokens.iter().enumerate().find_map(|(at, token)| match token {
        TokenTree::Group(group) => find(group.stream()),
        TokenTree::Ident(name) if name == "spawn" || name == "spawn_local" => {
            takes_a_task(&tokens[..at], &tokens[at + 1..]).then(|| name.span())
        }
        _ => None,
    })
}

/// Whether it is called with one argument, unlike a `Command`'s, or passed on as in `map(tokio::spawn)`.
fn takes_a_task(before: &[TokenTree], after: &[TokenTree]) -> bool {
    let has_turbofish = is_punct(after.first(), ":") && is_punct(after.get(2), "<");
    let types = after
        .windows(2)
        .position(|it| is_punct(it.first(), ">") && matches!(it[1], TokenTree::Group(_)));
    match after.get(types.filter(|_| has_turbofish).map_or(0, |end| end + 1)) {
        Some(TokenTree::Group(list)) if list.delimiter() == Delimiter::Parenthesis => {
            let arguments = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(list.stream());
            arguments.is_ok_and(|arguments| arguments.len() == 1)
        }
        Some(_) => false,
        None => is_member(before) && is_punct(before.last(), ":"),
    }
}
