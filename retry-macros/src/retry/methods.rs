//! What the names of methods and functions say of their receivers, by Rust's conventions.

use syn::{Expr, ExprCall, Ident};

use super::syntax::peel;

#[derive(PartialEq)]
pub enum Receiver {
    Borrowed,
    /// Borrowed by convention. Generated code has the compiler check that for the actual type.
    PresumablyBorrowed,
    Moved,
    Unknown,
}

pub fn receiver(method: &Ident, has_arguments: bool) -> Receiver {
    #[rustfmt::skip]
    const BORROW: &[&str] = &[
        "clone", "to_owned", "to_string", "as_ref",
        "contains", "contains_key", "starts_with", "ends_with",
    ];
    #[rustfmt::skip]
    const BY_CONVENTION: &[&str] = &[
        "len", "is_empty", "is_some", "is_none", "is_ok", "is_err",
        "iter", "keys", "values", "first", "chars", "trim", "display",
    ];
    let name = method.to_string();
    let is_conversion =
        (name.starts_with("as_") || name.starts_with("to_")) && !name.contains("_mut");
    if name == "into" {
        Receiver::Moved
    } else if BORROW.contains(&&*name) {
        Receiver::Borrowed
    } else if !has_arguments && (is_conversion || BY_CONVENTION.contains(&&*name)) {
        Receiver::PresumablyBorrowed
    } else {
        Receiver::Unknown
    }
}

/// Whether the method gives a `&mut` into its receiver, or passes one on.
pub fn keeps_mut(method: &Ident) -> bool {
    method.to_string().contains("_mut") || method == "unwrap" || method == "expect"
}

/// What the call empties, if it is `mem::take`, or `mem::replace` with an empty value.
pub fn emptied_by(call: &ExprCall) -> Option<&Expr> {
    let Expr::Path(function) = peel(&call.func) else { return None };
    let mut names = function.path.segments.iter().rev().map(|segment| &segment.ident);
    let (name, module) = (names.next()?, names.next());
    let empties = match call.args.iter().collect::<Vec<_>>()[..] {
        [_] => name == "take",
        [_, value] => name == "replace" && is_empty_value(value),
        _ => false,
    };
    call.args.first().filter(|_| empties && module.is_none_or(|module| module == "mem"))
}

fn is_empty_value(value: &Expr) -> bool {
    match peel(value) {
        Expr::Path(path) => path.path.is_ident("None"),
        Expr::Macro(mac) => mac.mac.tokens.is_empty(),
        Expr::Call(call) if call.args.is_empty() => matches!(peel(&call.func), Expr::Path(function)
            if function.path.segments.last().is_some_and(|last| last.ident == "new" || last.ident == "default")),
        _ => false,
    }
}
