//! Parses the attribute's options. Each keeps its tokens, so that an error can underline them.

use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Ident, Lit, Path, Result, Token, parse_quote_spanned};

use super::syntax::peel;
use crate::tokens::generated_at;

/// What an option takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Count,
    Millis,
    /// A whole number or not.
    Factor,
    Flag,
    Codes,
    Text,
    /// An expression that is evaluated at run time.
    Value,
    Crate,
    /// A list of the function's arguments.
    Arguments,
}

pub struct Spec {
    pub name: &'static str,
    pub kind: Kind,
    /// Its name in the runtime's `Setting`, if it is part of a `RetryPolicy`.
    pub setting: Option<&'static str>,
    pub example: &'static str,
}

const fn spec(
    name: &'static str,
    kind: Kind,
    setting: Option<&'static str>,
    example: &'static str,
) -> Spec {
    Spec { name, kind, setting, example }
}

#[rustfmt::skip]
const SPECS: &[Spec] = &[
    spec("max_attempts", Kind::Count, Some("MaxAttempts"), "5"),
    spec("base_delay_ms", Kind::Millis, Some("BaseDelayMs"), "2000"),
    spec("backoff_factor", Kind::Factor, Some("BackoffFactor"), "1.5"),
    spec("max_delay_ms", Kind::Millis, Some("MaxDelayMs"), "30_000"),
    spec("max_retry_after_ms", Kind::Millis, Some("MaxRetryAfterMs"), "60_000"),
    spec("jitter_ms", Kind::Millis, Some("JitterMs"), "300"),
    spec("full_jitter", Kind::Flag, Some("FullJitter"), "true"),
    spec("deadline_ms", Kind::Millis, Some("DeadlineMs"), "8000"),
    spec("attempt_timeout_ms", Kind::Millis, Some("AttemptTimeoutMs"), "2000"),
    spec("idempotent", Kind::Flag, None, "true"),
    spec("start_over", Kind::Flag, None, "true"),
    spec("policy", Kind::Value, None, "self.policy"),
    spec("retry_codes", Kind::Codes, None, "[21165]"),
    spec("classify", Kind::Value, None, "|error| Failure::transient()"),
    spec("on_retry", Kind::Value, None, "|error, retry| eprintln!(\"{error}\")"),
    spec("into_error", Kind::Value, None, "|error| MyError::Other(error.to_string())"),
    spec("cancel", Kind::Value, None, "token.cancelled()"),
    spec("limit", Kind::Value, None, "self.limiter"),
    spec("breaker", Kind::Value, None, "self.breaker"),
    spec("name", Kind::Text, None, "\"download\""),
    spec("carry_over", Kind::Arguments, None, "[reader]"),
    spec("crate", Kind::Crate, None, "::my_crate::retry"),
];

pub struct Given {
    pub spec: &'static Spec,
    pub name: Ident,
    pub value: Expr,
}

/// In the order written, which is the order of evaluation.
pub struct Options(pub Vec<Given>);

impl Options {
    pub fn get(&self, name: &str) -> Option<&Given> {
        self.0.iter().find(|given| given.spec.name == name)
    }

    pub fn value(&self, name: &str) -> Option<&Expr> {
        self.get(name).map(|given| &given.value)
    }

    pub fn krate(&self) -> Option<&Path> {
        match peel(self.value("crate")?) {
            Expr::Path(path) => Some(&path.path),
            _ => None,
        }
    }

    /// Whether `max_attempts` is the literal `1`. A constant's value cannot be seen from here.
    pub fn is_single_attempt(&self) -> bool {
        matches!(self.value("max_attempts").map(peel), Some(Expr::Lit(ExprLit { lit: Lit::Int(it), .. })) if it.base10_digits() == "1")
    }

    pub fn is_true(&self, flag: &str) -> bool {
        matches!(self.value(flag).map(peel), Some(Expr::Lit(ExprLit { lit: Lit::Bool(it), .. })) if it.value)
    }

    /// Whether the library may have to hold the call back or cut it off.
    pub fn need_controls(&self) -> bool {
        let controls = [
            "deadline_ms",
            "attempt_timeout_ms",
            "cancel",
            "limit",
            "breaker",
            "policy",
            "into_error",
        ];
        controls.iter().any(|name| self.get(name).is_some())
    }
}

/// For how long the value of a run-time option, and what it borrows, is needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifespan {
    /// The call takes a copy at its start.
    Copied,
    Kept,
    /// A closure without `move`, which is created anew wherever it is called. So it borrows nothing
    /// while the body runs, and both can use `&mut self`.
    Remade,
}

impl Given {
    pub fn lifespan(&self) -> Option<Lifespan> {
        match (self.spec.name, peel(&self.value)) {
            ("classify" | "on_retry" | "into_error", Expr::Closure(closure))
                if closure.capture.is_none() =>
            {
                Some(Lifespan::Remade)
            }
            ("classify" | "on_retry" | "into_error" | "cancel", _) => Some(Lifespan::Kept),
            _ => (self.spec.kind == Kind::Value).then_some(Lifespan::Copied),
        }
    }
}

impl Spec {
    pub fn advice(&self) -> String {
        format!("write `{} = {}`", self.name, self.example)
    }
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut options = Self(Vec::new());
        while !input.is_empty() {
            let given: Given = input.parse()?;
            if options.get(given.spec.name).is_some() {
                return Err(Error::new(
                    given.name.span(),
                    format!("`{}` is given twice; keep one", given.name),
                ));
            }
            if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                return Err(input.error("expected `,` between options"));
            }
            options.0.push(given);
        }
        Ok(options)
    }
}

impl Parse for Given {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let name = Ident::parse_any(input).map_err(|error| {
            Error::new(error.span(), "expected an option, such as `max_attempts = 5`")
        })?;
        let spec = SPECS.iter().find(|spec| name == spec.name).ok_or_else(|| unknown(&name))?;
        let is_over = || input.is_empty() || input.peek(Token![,]);
        let value = if spec.kind == Kind::Flag && is_over() {
            parse_quote_spanned!(name.span()=> true)
        } else if input.parse::<Option<Token![=]>>()?.is_some() && !is_over() {
            input.parse()?
        } else {
            return Err(Error::new(
                name.span(),
                format!("`{name}` needs `=` and a value; {}", spec.advice()),
            ));
        };
        Ok(Self { spec, name, value: field_as_closure(spec, value) })
    }
}

/// A hook in a field, as in `on_retry = self.report`, is called in place and not moved out.
fn field_as_closure(spec: &Spec, value: Expr) -> Expr {
    let place = match peel(&value) {
        Expr::Reference(reference) => &reference.expr,
        other => other,
    };
    let span = generated_at(value.span());
    match (spec.name, place) {
        ("classify" | "into_error", Expr::Field(field)) => {
            parse_quote_spanned!(span=> |error| (#field)(error))
        }
        ("on_retry", Expr::Field(field)) => {
            parse_quote_spanned!(span=> |error, retry| (#field)(error, retry))
        }
        _ => value,
    }
}

fn unknown(name: &Ident) -> Error {
    let squash = |name: &str| name.replace('_', "").to_lowercase();
    let written = squash(&name.to_string());
    // Other retry libraries' names for `max_attempts`. Some do not count the first attempt.
    if matches!(
        written.as_str(),
        "retries" | "maxretries" | "tries" | "maxtries" | "times" | "maxtimes"
    ) {
        let message = format!(
            "unknown option `{name}`; did you mean `max_attempts`? It counts the first attempt too"
        );
        return Error::new(name.span(), message);
    }
    let near = SPECS.iter().filter_map(|spec| {
        let known = squash(spec.name);
        let distance = edit_distance(&written, &known);
        let overlaps = written.len() > 3 && (known.contains(&written) || written.contains(&known));
        (overlaps || distance <= known.len().div_ceil(3)).then_some((distance, spec.name))
    });
    let advice = if let Some((_, nearest)) = near.min_by_key(|&(distance, _)| distance) {
        format!("did you mean `{nearest}`?")
    } else {
        let names: Vec<_> = SPECS.iter().map(|spec| format!("`{}`", spec.name)).collect();
        format!("the options are {}", names.join(", "))
    };
    Error::new(name.span(), format!("unknown option `{name}`; {advice}"))
}

fn edit_distance(from: &str, to: &str) -> usize {
    let mut row: Vec<usize> = (0..=to.len()).collect();
    for (done, from) in from.bytes().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], done + 1);
        for (at, to) in to.bytes().enumerate() {
            let cheapest =
                (diagonal + usize::from(from != to)).min(row[at] + 1).min(row[at + 1] + 1);
            diagonal = std::mem::replace(&mut row[at + 1], cheapest);
        }
    }
    row[to.len()]
}
