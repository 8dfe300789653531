//! The uses of arguments inside macro calls, whose input need not be Rust expressions.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{Expr, Lit, Macro, Token};

use super::syntax::peel;
use super::usage::{Access, Scan};
use crate::tokens::{captures_of, is_member, is_punct};

/// Whether this well-known macro has a format string, and borrows the values after it.
pub fn formats(name: &str) -> bool {
    #[rustfmt::skip]
    const NAMES: &[&str] = &[
        "format", "format_args", "print", "println", "eprint", "eprintln", "write", "writeln",
        "panic", "unreachable", "todo", "unimplemented", "assert", "debug_assert",
        "anyhow", "bail", "ensure", "eyre",
    ];
    NAMES.contains(&name) || (name != "json" && borrows_all(name))
}

fn borrows_all(name: &str) -> bool {
    #[rustfmt::skip]
    const NAMES: &[&str] = &[
        "assert_eq", "assert_ne", "debug_assert_eq", "debug_assert_ne", "json",
        "trace", "debug", "info", "warn", "error", "event", "log",
        "span", "trace_span", "debug_span", "info_span", "warn_span", "error_span",
    ];
    NAMES.contains(&name)
}

pub fn name_of(mac: &Macro) -> String {
    mac.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

impl Scan {
    pub(super) fn invocation(&mut self, mac: &Macro) {
        let name = name_of(mac);
        // The second argument of `matches!` is a pattern, however much it looks like an expression.
        let arguments = mac.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        let Some(mut arguments) = arguments.ok().filter(|_| name != "matches") else {
            return self.tokens(mac.tokens.clone(), borrows_all(&name));
        };
        let mut access = match &*name {
            "vec" | "join" | "try_join" | "pin" => Access::Move,
            "write" | "writeln" => Access::Reach,
            name if borrows_all(name) => Access::Borrow,
            _ => Access::Inspect,
        };
        for argument in &mut arguments {
            if let Expr::Lit(literal) = peel(argument)
                && matches!(literal.lit, Lit::Str(_))
            {
                self.format_string(&literal.to_token_stream().to_string());
                access = if formats(&name) { Access::Borrow } else { access };
            }
            match argument {
                Expr::Assign(named) if access == Access::Borrow => {
                    self.place(&mut named.right, access);
                }
                _ => self.place(argument, access),
            }
        }
    }

    /// Judges each use by the tokens around it. Whatever is not plainly a borrow may be a move.
    pub(super) fn tokens(&mut self, tokens: TokenStream, borrows_bare: bool) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut is_after_move = false;
        for (at, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..at], &tokens[at + 1..]);
            is_after_move |= matches!(token, TokenTree::Ident(ident) if ident == "move");
            self.scoped(is_after_move, |scan| match token {
                TokenTree::Ident(ident) if !is_member(before) => match method_call(&tokens[at..]) {
                    Some((place, method, has_arguments)) => {
                        scan.note_method(ident, place, method, has_arguments);
                    }
                    None => scan.note(ident, access(before, after, borrows_bare)),
                },
                TokenTree::Literal(literal) => scan.format_string(&literal.to_string()),
                TokenTree::Group(group) => {
                    let borrows_bare = match before {
                        [.., TokenTree::Ident(name), bang] if is_punct(Some(bang), "!") => {
                            name == "json"
                                || (formats(&name.to_string())
                                    && name != "bail"
                                    && name != "anyhow")
                        }
                        // A call or a struct literal.
                        [.., TokenTree::Ident(_)] => false,
                        _ => borrows_bare,
                    };
                    scan.tokens(group.stream(), borrows_bare);
                }
                _ => {}
            });
        }
    }

    fn format_string(&mut self, literal: &str) {
        let names = self.tracked.iter().map(|(name, _)| name.clone());
        let captured: Vec<_> =
            names.filter(|name| !captures_of(&name.to_string(), literal).is_empty()).collect();
        for name in captured {
            self.note(&name, Access::Borrow);
        }
    }
}

/// The receiver and the method, if the tokens begin as `name.field.method(`.
fn method_call(tokens: &[TokenTree]) -> Option<(TokenStream, &Ident, bool)> {
    let dots = tokens[1..]
        .chunks(2)
        .take_while(|pair| matches!(pair, [dot, TokenTree::Ident(_) | TokenTree::Literal(_)] if is_punct(Some(dot), ".")));
    let end = dots.count() * 2;
    match tokens.get(end..end + 2).filter(|_| end > 0)? {
        [TokenTree::Ident(method), TokenTree::Group(arguments)]
            if arguments.delimiter() == Delimiter::Parenthesis =>
        {
            Some((
                tokens[..end - 1].iter().cloned().collect(),
                method,
                !arguments.stream().is_empty(),
            ))
        }
        _ => None,
    }
}

fn access(before: &[TokenTree], mut after: &[TokenTree], borrows_bare: bool) -> Access {
    let mut is_part = false;
    while let [dot, member @ (TokenTree::Ident(_) | TokenTree::Literal(_)), rest @ ..] = after
        && is_punct(Some(dot), ".")
        && member.to_string() != "await"
    {
        (is_part, after) = (true, rest);
    }
    let (previous, next) = (before.last(), after.first());
    let ends = next.is_none() || is_punct(next, ",;");
    let stands_alone = ends && (previous.is_none() || is_punct(previous, ",=:"));
    // The name in `name = value` or `name: value`, or a side of `==`.
    let is_label_or_compared =
        is_punct(next, "=:") || (is_punct(next, "!") && is_punct(after.get(1), "="));
    let is_called = matches!(next, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Parenthesis);

    if is_label_or_compared || (ends && is_punct(previous, "&%?")) || (stands_alone && borrows_bare)
    {
        Access::Borrow
    } else if is_part || is_called {
        Access::Reach
    } else {
        Access::Inspect
    }
}
