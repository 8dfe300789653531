//! Small things that both macros do with tokens.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::Path;

/// The one module through which generated code reaches the runtime.
pub fn private_module(krate: Option<&Path>) -> TokenStream {
    match krate {
        Some(krate) => quote!(#krate::__private),
        None => quote!(::retry_runtime::__private),
    }
}

/// A span that errors show at `location`, but that lints and name lookup know as generated code.
pub fn generated_at(location: Span) -> Span {
    Span::mixed_site().located_at(location)
}

/// Spans for the first and the last token of an expression, so that an error in it underlines
/// all of `tokens`.
pub fn generated_over(tokens: impl ToTokens) -> (Span, Span) {
    let spans: Vec<_> = tokens.into_token_stream().into_iter().map(|token| token.span()).collect();
    let at = |span: Option<&Span>| span.copied().map_or_else(Span::mixed_site, generated_at);
    (at(spans.first()), at(spans.last()))
}

/// The same tokens with the same meaning, which errors show at `location`.
pub fn relocated(tokens: &TokenStream, location: Span) -> TokenStream {
    let relocate = |mut token: TokenTree| {
        token.set_span(token.span().located_at(location));
        token
    };
    tokens.clone().into_iter().map(relocate).collect()
}

/// A local variable that the user's code cannot name.
pub fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// Every token, with groups opened.
pub fn flatten(tokens: impl ToTokens) -> Vec<TokenTree> {
    let open = |token| match token {
        TokenTree::Group(group) => flatten(group.stream()),
        leaf => vec![leaf],
    };
    tokens.into_token_stream().into_iter().flat_map(open).collect()
}

pub fn is_punct(token: Option<&TokenTree>, chars: &str) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if chars.contains(punct.as_char()))
}

/// The identifiers that could be variables or the start of a path: none that follows `.` or `::`.
pub fn free_idents(tokens: impl ToTokens) -> Vec<Ident> {
    let tokens = flatten(tokens);
    let free = tokens.iter().enumerate().filter_map(|(at, token)| match token {
        TokenTree::Ident(ident) if !is_member(&tokens[..at]) => Some(ident.clone()),
        _ => None,
    });
    free.collect()
}

/// Whether an identifier after these tokens is a field, a method or a later part of a path.
pub fn is_member(before: &[TokenTree]) -> bool {
    let mut before = before.iter().rev();
    let (last, second_last) = (before.next(), before.next());
    (is_punct(last, ".") && !is_punct(second_last, "."))
        || (is_punct(last, ":") && is_punct(second_last, ":"))
}

/// Where a format string captures `name`, as in `{name}` or `{name:?}`.
pub fn captures_of(name: &str, literal: &str) -> Vec<usize> {
    let is_capture = |&at: &usize| {
        let braces = literal[..at].chars().rev().take_while(|&c| c == '{').count();
        let after = &literal[at + name.len()..];
        (braces % 2 == 1 && after.starts_with(['}', ':'])) || after.starts_with('$')
    };
    literal.match_indices(name).map(|(at, _)| at).filter(is_capture).collect()
}
