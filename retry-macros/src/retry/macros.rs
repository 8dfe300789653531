//! The uses of arguments inside macro calls, whose input need not be Rust expressions.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{Expr, Lit, Macro, Token};

use super::options::peel;
use super::usage::{Access, Scan};
use crate::tokens::{captures_of, is_member, is_punct};

/// What a well-known macro does with a bare value before its format string, and after it.
fn habits(name: &str) -> (Access, Access) {
    match name {
        "format" | "format_args" | "print" | "println" | "eprint" | "eprintln" | "panic"
        | "unreachable" | "todo" | "unimplemented" => (Access::Read, Access::Read),
        "write" | "writeln" => (Access::Dot, Access::Read),
        "assert" | "debug_assert" | "ensure" | "anyhow" | "bail" | "eyre" => {
            (Access::Move, Access::Read)
        }
        "assert_eq" | "assert_ne" | "debug_assert_eq" | "debug_assert_ne" => {
            (Access::Borrow, Access::Borrow)
        }
        "trace" | "debug" | "info" | "warn" | "error" | "event" | "log" => {
            (Access::BorrowVerbatim, Access::Read)
        }
        "json" | "span" | "trace_span" | "debug_span" | "info_span" | "warn_span"
        | "error_span" => (Access::BorrowVerbatim, Access::BorrowVerbatim),
        "vec" | "join" | "try_join" | "pin" => (Access::Move, Access::Move),
        _ => (Access::Inspect, Access::Inspect),
    }
}

impl Scan {
    pub(super) fn invocation(&mut self, mac: &mut Macro) {
        let name = mac.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
        let (mut access, after_format) = habits(&name);
        // The second argument of `matches!` is a pattern, however much it looks like an expression.
        let arguments = mac.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        let Some(mut arguments) = arguments.ok().filter(|_| name != "matches") else {
            return self.tokens(mac.tokens.clone(), access);
        };
        for argument in &mut arguments {
            match (peel(argument), after_format) {
                (Expr::Lit(literal), _) if matches!(literal.lit, Lit::Str(_)) => {
                    self.format_string(&literal.to_token_stream().to_string());
                    access = after_format;
                }
                (_, Access::Read | Access::BorrowVerbatim) => match argument {
                    Expr::Assign(named) => self.place(&mut named.right, access),
                    _ => self.place(argument, access),
                },
                _ => self.place(argument, access),
            }
        }
        if self.is_unwrapping {
            mac.tokens = arguments.into_token_stream();
        }
    }

    /// Judges each use by the tokens around it. `bare` is for a value that stands alone.
    pub(super) fn tokens(&mut self, tokens: TokenStream, bare: Access) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut is_after_move = false;
        for (at, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..at], &tokens[at + 1..]);
            match token {
                TokenTree::Ident(ident) if ident == "move" => is_after_move = true,
                TokenTree::Ident(ident) if !is_member(before) => {
                    self.scoped(is_after_move, |scan| {
                        _ = scan.note(ident, access(before, after, bare));
                    });
                }
                TokenTree::Literal(literal) => {
                    self.scoped(is_after_move, |scan| scan.format_string(&literal.to_string()));
                }
                TokenTree::Group(group) => {
                    let bare = match (before, group.delimiter()) {
                        ([.., TokenTree::Ident(name), bang], _) if is_punct(Some(bang), "!") => {
                            habits(&name.to_string()).1
                        }
                        ([.., TokenTree::Ident(_)], Delimiter::Parenthesis)
                            if !before.iter().any(is_pattern_start) =>
                        {
                            Access::Move
                        }
                        ([.., TokenTree::Ident(_)], _) => Access::Inspect,
                        _ => bare,
                    };
                    self.scoped(is_after_move, |scan| scan.tokens(group.stream(), bare));
                }
                _ => {}
            }
        }
    }

    fn format_string(&mut self, literal: &str) {
        let names = self.tracked.iter().map(|(name, _)| name.clone());
        let captured: Vec<_> =
            names.filter(|name| !captures_of(&name.to_string(), literal).is_empty()).collect();
        for name in captured {
            self.note(&name, Access::Read);
        }
    }
}

fn is_pattern_start(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == "let")
}

fn access(before: &[TokenTree], mut after: &[TokenTree], bare: Access) -> Access {
    let mut is_part = false;
    while let [dot, member @ (TokenTree::Ident(_) | TokenTree::Literal(_)), rest @ ..] = after
        && is_punct(Some(dot), ".")
    {
        if member.to_string() == "await" && !is_part {
            return Access::Move;
        }
        (is_part, after) = (true, rest);
    }
    let (previous, next) = (before.last(), after.first());
    let is_called = matches!(next, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Parenthesis);
    let ends = next.is_none() || is_punct(next, ",;");
    let stands_alone = ends && (previous.is_none() || is_punct(previous, ",=:"));
    let is_label = is_punct(next, "=:") && bare == Access::BorrowVerbatim;

    if is_called {
        Access::Dot
    } else if is_label || (ends && is_punct(previous, "%?")) {
        Access::Read
    } else if (ends && is_punct(previous, "&"))
        || (stands_alone && matches!(bare, Access::Borrow | Access::BorrowVerbatim))
    {
        if is_part { Access::Read } else { Access::BorrowVerbatim }
    } else if stands_alone && (bare == Access::Read || !is_part) {
        bare
    } else if is_part {
        Access::Dot
    } else {
        Access::Inspect
    }
}
