//! Decides how every attempt gets its arguments as the caller passed them.
//!
//! The body uses the arguments themselves wherever it can, so their types and drop order are the
//! plain function's.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::visit_mut::VisitMut;
use syn::{Error, Expr, Result, Signature};

use super::function::Body;
use super::options::{Lifespan, Options};
use super::parameters::{self, Borrows, Kind, Parameter};
use super::statements::{Argument, Statements, Treatment};
use super::syntax::peel;
use super::usage::{self, Access, Usage};

/// How the options use an argument.
#[derive(Clone, Copy)]
struct InOptions {
    is_used: bool,
    /// Used by an option that lives as long as the call.
    is_kept: bool,
    may_move: bool,
}

pub fn prepare(
    sig: &mut Signature,
    body: &mut Body<'_>,
    options: &Options,
    private: &TokenStream,
) -> Result<Statements> {
    let parameters = parameters::collect(sig, body);
    let names = || parameters.iter().map(|parameter| parameter.name.clone());
    let in_body = usage::of(names(), |scan| scan.visit_block_mut(body.block));
    let [copied, kept, hooks] =
        [Lifespan::Copied, Lifespan::Kept, Lifespan::Remade].map(|lifespan| {
            let access = if lifespan == Lifespan::Kept { Access::Move } else { Access::Borrow };
            let values = options.0.iter().filter(|given| given.lifespan() == Some(lifespan));
            usage::of(names(), |scan| {
                values.for_each(|given| scan.place(&mut given.value.clone(), access));
            })
        });
    let carried = carried_over(options, &parameters)?;

    let mut statements = Statements::new(private);
    statements.resumes = carried.contains(&true)
        && parameters
            .iter()
            .zip(&carried)
            .all(|(it, &is_carried)| is_carried || !it.holds_unique_borrow);
    for (at, (parameter, usage)) in parameters.iter().zip(&in_body).enumerate() {
        let is_carried = carried[at];
        if !usage.is_used {
            continue;
        }
        let in_options = InOptions {
            is_used: copied[at].is_used || kept[at].is_used || hooks[at].is_used,
            is_kept: kept[at].is_used,
            may_move: kept[at].may_be_consumed() || copied[at].moved_at.is_some(),
        };
        let is_retried = !options.is_single_attempt();
        if is_retried && !is_carried {
            refuse_emptying(parameter, usage)?;
        }
        let treatment = match choose(parameter, usage, in_options, is_carried) {
            _ if !is_retried && !in_options.is_used => Treatment::None,
            Treatment::Refill if hooks[at].is_used => Treatment::RefillAtOnce,
            treatment => treatment,
        };
        let argument = Argument {
            parameter,
            usage,
            treatment,
            number: at,
            is_checked: !is_carried && (is_retried || treatment != Treatment::None),
            is_carried,
            is_kept: in_options.is_kept,
        };
        statements.add(&argument, sig, body);
    }
    Ok(statements)
}

/// Rejects a body whose syntax shows that a retry would lose this argument's data. `Statements`
/// adds the checks that need the argument's type.
fn refuse_emptying(parameter: &Parameter, usage: &Usage) -> Result<()> {
    if let Some(span) = usage.emptied_at.filter(|_| parameter.holds_unique_borrow) {
        let name = parameter.written_name();
        let message = format!(
            "this empties what is behind `{name}`, so a retry would find it gone; take the data out beforehand and pass it in, or write `carry_over = [{name}]` if that is meant"
        );
        return Err(Error::new(span, message));
    }
    Ok(())
}

/// For each parameter, whether `carry_over` names it.
fn carried_over(options: &Options, parameters: &[Parameter]) -> Result<Vec<bool>> {
    let Some(Expr::Array(list)) = options.value("carry_over").map(peel) else {
        return Ok(vec![false; parameters.len()]);
    };
    let is = |named: &Expr, it: &Parameter| {
        peel(named).to_token_stream().to_string() == it.written_name()
    };
    if let Some(named) = list.elems.iter().find(|named| !parameters.iter().any(|it| is(named, it)))
    {
        let text = peel(named).to_token_stream();
        let message = format!(
            "`carry_over` lists whole arguments by name, and this function has no `{text}`"
        );
        return Err(Error::new_spanned(named, message));
    }
    Ok(parameters.iter().map(|it| list.elems.iter().any(|named| is(named, it))).collect())
}

fn choose(
    parameter: &Parameter,
    usage: &Usage,
    in_options: InOptions,
    is_carried: bool,
) -> Treatment {
    let is_mut = parameter.declared_mut.is_some();
    let needs_own = is_mut || usage.moved_at.is_some();
    let may_change = is_mut || usage.may_be_consumed();
    let is_handed_on = usage.moved_at.is_some() || usage.is_inspected;
    let generic = parameter.generic.as_ref().filter(|_| !in_options.is_used && !is_mut);
    match parameter.kind {
        Kind::Copy if is_mut && !is_carried => Treatment::Refill,
        Kind::Copy => Treatment::None,
        Kind::Unique { result_borrows } => {
            // A `&mut` that is passed to a function is reborrowed implicitly, and as a shared
            // reference where that is enough.
            let may_be_lost = is_handed_on && result_borrows < Borrows::Yes && !in_options.is_kept;
            if is_mut || may_be_lost || usage.is_in_move_closure {
                Treatment::Reborrow
            } else {
                Treatment::None
            }
        }
        Kind::Owned { wraps_unique: false, .. } | Kind::Matched if is_carried => Treatment::None,
        _ if in_options.may_move || (in_options.is_kept && may_change) => Treatment::Share,
        _ if !may_change => Treatment::None,
        _ if generic.is_some() && usage.may_move => Treatment::Generic,
        Kind::Owned { wraps_unique: true, .. } => Treatment::Own,
        Kind::Owned { has_lifetime: true, .. } | Kind::Matched if needs_own => Treatment::Own,
        _ => Treatment::Refill,
    }
}
