//! Reports the mistakes that can be seen in the tokens. Values are checked by the runtime's own
//! rules, which the compiler evaluates for literals and constants alike; see `plan.rs`.

use quote::quote;
use syn::{Error, Expr, FnArg, Ident, Lit, Result, Signature, Type, UnOp};

use super::options::{Given, Kind, Options};
use super::parameters::is_primitive;
use super::syntax::peel;
use crate::tokens::free_idents;

pub fn options(options: &Options, sig: &Signature) -> Result<()> {
    for given in &options.0 {
        form(given)?;
        is_constant(given, sig)?;
    }
    exclusions(options)
}

/// Rejects the types that are plainly not a `Result`. An alias may be one; the compiler decides.
pub fn output(ty: &Type) -> Result<()> {
    let is_other = |name: &Ident| {
        is_primitive(name) || ["Option", "Vec", "String", "Box"].iter().any(|other| name == other)
    };
    match ty {
        Type::Group(group) => output(&group.elem),
        Type::Paren(paren) => output(&paren.elem),
        Type::Path(path)
            if !path.path.segments.last().is_some_and(|last| is_other(&last.ident)) =>
        {
            Ok(())
        }
        Type::Macro(_) => Ok(()),
        _ => {
            let message = "`#[ksef_retry]` needs a function that returns a `Result`; write `Result<_, KsefApiError>`, so that a failure can be seen and retried";
            Err(Error::new_spanned(ty, message))
        }
    }
}

fn form(Given { spec, name, value }: &Given) -> Result<()> {
    let wrong = |tokens: &Expr, wanted: &str| {
        Err(Error::new_spanned(tokens, format!("`{name}` takes {wanted}; {}", spec.advice())))
    };
    let literal = literal(value);
    match spec.kind {
        Kind::Count if is_bad_number::<u32>(value) => {
            wrong(value, "a whole number from 1 to 4_294_967_295")
        }
        Kind::Millis if is_bad_number::<u64>(value) => {
            wrong(value, "a whole number of milliseconds, from 0 to 2_147_483_647")
        }
        Kind::Factor if !matches!(literal, None | Some(Lit::Int(_) | Lit::Float(_))) => {
            wrong(value, "a number from 1 to 10")
        }
        Kind::Flag if !matches!(literal, None | Some(Lit::Bool(_))) => {
            wrong(value, "`true` or `false`")
        }
        Kind::Text if !matches!(literal, None | Some(Lit::Str(_))) => wrong(value, "a string"),
        Kind::Value if literal.is_some() => wrong(value, "an expression, not a literal"),
        Kind::Crate if !matches!(peel(value), Expr::Path(_)) => wrong(value, "a path"),
        Kind::Arguments if !matches!(peel(value), Expr::Array(_)) => {
            wrong(value, "a list of arguments in brackets")
        }
        Kind::Codes => match peel(value) {
            Expr::Array(codes) => {
                match codes.elems.iter().find(|code| is_bad_number::<u32>(code)) {
                    Some(code) => wrong(code, "a list of whole numbers"),
                    None => Ok(()),
                }
            }
            Expr::Lit(_) | Expr::Tuple(_) => wrong(value, "a list in brackets"),
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

fn literal(value: &Expr) -> Option<&Lit> {
    match peel(value) {
        Expr::Lit(literal) => Some(&literal.lit),
        _ => None,
    }
}

fn is_bad_number<N: TryFrom<u128>>(value: &Expr) -> bool {
    match (peel(value), literal(value)) {
        (Expr::Unary(unary), _) => matches!(unary.op, UnOp::Neg(_)),
        (_, Some(Lit::Int(int))) => {
            let fits = int.base10_parse::<u128>().is_ok_and(|number| N::try_from(number).is_ok());
            !fits || !["", std::any::type_name::<N>()].contains(&int.suffix())
        }
        (_, literal) => literal.is_some(),
    }
}

fn is_constant(Given { spec, name, value }: &Given, sig: &Signature) -> Result<()> {
    if matches!(spec.kind, Kind::Value | Kind::Crate | Kind::Arguments) || literal(value).is_some()
    {
        return Ok(());
    }
    let parameters = sig.inputs.iter().flat_map(|input| match input {
        FnArg::Receiver(receiver) => vec![receiver.self_token.into()],
        FnArg::Typed(typed) => free_idents(&typed.pat),
    });
    // In `config::MAX`, `config` is a module whatever the parameters are called.
    let text = quote!(#value).to_string().replace(' ', "");
    let used = free_idents(value);
    let mut variables = parameters
        .filter(|parameter| used.contains(parameter) && !text.contains(&format!("{parameter}::")));
    let Some(variable) = variables.next() else {
        return Ok(());
    };
    let advice = match spec.setting {
        Some(_) => "write `policy = ...` with a `RetryPolicy`",
        None => "call `with_http_retry`",
    };
    let message = format!(
        "`{name}` is fixed at compile time, so it cannot use `{variable}`; to choose it at run time, {advice}"
    );
    Err(Error::new_spanned(value, message))
}

fn exclusions(options: &Options) -> Result<()> {
    let timing = options.0.iter().find(|given| given.spec.setting.is_some());
    if let (Some(Given { name, .. }), Some(_)) = (timing, options.get("policy")) {
        let message = format!(
            "`policy` replaces all timing options; remove `{name}`, and set it in the `RetryPolicy`"
        );
        return Err(Error::new(name.span(), message));
    }
    if let (Some(cap), Some(_)) = (options.get("max_retry_after_ms"), options.get("limit")) {
        let message = "with `limit`, a `Retry-After` is waited out in full; remove `max_retry_after_ms`, and bound the call with `deadline_ms`";
        return Err(Error::new(cap.name.span(), message));
    }
    Ok(())
}
