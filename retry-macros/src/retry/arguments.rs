//! Makes every attempt see its arguments as the caller passed them.
//!
//! The body uses the arguments themselves wherever it can, so their types and drop order are the
//! plain function's.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Ident, Signature, Token};

use super::function::Body;
use super::options::{Lifespan, Options};
use super::parameters::{self, Borrows, Kind, Parameter};
use super::receiver::{RenameSelf, renamed};
use super::usage::{self, Access, Usage};
use crate::tokens::generated_at;

/// The statements that go around the body.
#[derive(Default)]
pub struct Statements {
    pub before_loop: TokenStream,
    pub before_attempt: TokenStream,
    pub in_attempt: TokenStream,
    pub after_attempt: TokenStream,
    pub before_retry: TokenStream,
}

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    /// No attempt can move or change it.
    None,
    /// It is put back from a spare copy before each retry, if it is `Clone`.
    Refill,
    /// The same, but straight after each attempt, since a hook uses it.
    RefillAtOnce,
    /// It is a `&mut`, shadowed by a reborrow.
    Reborrow,
    /// It may be a `&mut` in disguise, shadowed by a reborrow or else a clone.
    Own,
    /// An option keeps or moves it, so it is shadowed from a copy made beforehand.
    Share,
}

pub fn prepare(
    sig: &mut Signature,
    body: &mut Body<'_>,
    options: &Options,
    private: &TokenStream,
) -> Statements {
    let parameters = parameters::collect(sig, body);
    let names = || parameters.iter().map(|parameter| parameter.name.clone());
    let in_body = usage::of(names(), |scan| scan.visit_block_mut(body.block));
    let [in_copied_options, in_kept_options, in_hooks] =
        [Lifespan::Copied, Lifespan::Kept, Lifespan::Remade].map(|lifespan| {
            let access = if lifespan == Lifespan::Kept { Access::Move } else { Access::Borrow };
            let values = options.0.iter().filter(|given| given.lifespan() == Some(lifespan));
            usage::of(names(), |scan| {
                values.for_each(|given| scan.place(&mut given.value.clone(), access));
            })
        });

    let mut statements = Statements::default();
    for (at, parameter) in parameters.iter().enumerate().filter(|&(at, _)| in_body[at].is_used) {
        let (usage, kept) = (in_body[at], in_kept_options[at]);
        let option_may_move = kept.may_move || in_copied_options[at].moved_at.is_some();
        let treatment = match choose(parameter, usage, kept.is_used, option_may_move) {
            Treatment::Refill if in_hooks[at].is_used => Treatment::RefillAtOnce,
            treatment => treatment,
        };
        let is_shadowed =
            matches!(treatment, Treatment::Reborrow | Treatment::Own | Treatment::Share);

        let mut inner = parameter.name.clone();
        if is_shadowed && inner == "self" {
            inner = renamed(inner.span());
            RenameSelf.visit_block_mut(body.block);
        }
        let Parameter { name, cfgs, kind, .. } = parameter;
        let span = generated_at(name.span());
        let needs_mut = match treatment {
            Treatment::Reborrow => false,
            Treatment::Share => parameter.declared_mut.is_some(),
            Treatment::Refill | Treatment::RefillAtOnce | Treatment::Own => true,
            Treatment::None => parameter.is_owned() && !kept.is_used,
        };
        if needs_mut && *kind == Kind::Matched {
            statements.before_loop.extend(quote_spanned!(span=> #(#cfgs)* let mut #name = #name;));
        } else if needs_mut || is_shadowed {
            parameters::set_mut(sig, &mut body.rebindings, name, needs_mut);
        }
        statements.treat(parameter, &inner, treatment, usage.moved_at, at, private);

        // An `async` block captures by `&` where it can, and would not be `Send` for a type that is
        // `Send` but not `Sync`.
        let capture = match kind {
            _ if kept.is_used && !is_shadowed => continue,
            Kind::Owned { .. } | Kind::Matched => quote_spanned!(span=> &mut #inner),
            Kind::Unique { result_borrows: Borrows::No } => quote_spanned!(span=> &mut *#inner),
            Kind::Unique { .. } | Kind::Copy => continue,
        };
        statements.in_attempt.extend(quote_spanned!(span=> #(#cfgs)* let _ = #capture;));
    }
    statements
}

fn choose(parameter: &Parameter, usage: Usage, is_kept: bool, option_may_move: bool) -> Treatment {
    let is_mut = parameter.declared_mut.is_some();
    let needs_own = is_mut || usage.moved_at.is_some();
    let may_change = is_mut || usage.may_move;
    match parameter.kind {
        Kind::Copy if is_mut => Treatment::Refill,
        Kind::Copy => Treatment::None,
        Kind::Unique { result_borrows } => {
            // Passing it to a function reborrows by itself, and as a shared reference where it can.
            let may_be_lost = (usage.moved_at.is_some() || usage.is_inspected)
                && result_borrows != Borrows::Yes
                && !is_kept;
            if is_mut || may_be_lost || usage.is_in_move_closure {
                Treatment::Reborrow
            } else {
                Treatment::None
            }
        }
        _ if option_may_move || (is_kept && may_change) => Treatment::Share,
        _ if !may_change => Treatment::None,
        Kind::Owned { wraps_unique: true, .. } => Treatment::Own,
        Kind::Owned { has_lifetime: true, .. } | Kind::Matched if needs_own => Treatment::Own,
        _ => Treatment::Refill,
    }
}

impl Statements {
    fn treat(
        &mut self,
        parameter: &Parameter,
        inner: &Ident,
        treatment: Treatment,
        moved_at: Option<Span>,
        number: usize,
        private: &TokenStream,
    ) {
        let Parameter { name, cfgs, declared_mut, .. } = parameter;
        let (check, blamed) = match (declared_mut, moved_at) {
            (Some(_), _) => (Some("changed"), name.span()),
            (None, Some(moved_at)) => (Some("moved"), moved_at),
            (None, None) => (None, name.span()),
        };
        let span = generated_at(blamed);
        let mut name = name.clone();
        name.set_span(name.span().located_at(blamed));
        let spare = format_ident!("spare{number}", span = span);
        let way = quote_spanned!(span=> #private::probe(&#name).way());

        if let Some(check) = check.filter(|_| {
            !matches!(treatment, Treatment::None | Treatment::Reborrow | Treatment::Own)
        }) {
            let check = Ident::new(check, span);
            self.before_loop.extend(quote_spanned!(span=> #(#cfgs)* #private::#check(&#name);));
        }
        let shadow = match treatment {
            Treatment::None => return,
            Treatment::Refill | Treatment::RefillAtOnce => {
                self.before_loop
                    .extend(quote_spanned!(span=> #(#cfgs)* let #spare = #way.spare(&#name);));
                let slot = if treatment == Treatment::Refill {
                    &mut self.before_retry
                } else {
                    &mut self.after_attempt
                };
                return slot.extend(quote_spanned! {span=>
                    #(#cfgs)*
                    match #spare.fresh() {
                        ::core::option::Option::Some(fresh) => #name = fresh,
                        ::core::option::Option::None => #spare.keep(),
                    }
                });
            }
            Treatment::Reborrow => quote_spanned!(span=> &mut *#name),
            Treatment::Own => quote_spanned!(span=> #way.own(&mut #name)),
            Treatment::Share => {
                // The option may or may not need the `mut`; this keeps it from being called unused.
                let keep_mut =
                    declared_mut.map(|_| quote_spanned!(span=> #(#cfgs)* let _ = &mut #name;));
                self.before_loop.extend(keep_mut);
                self.before_loop
                    .extend(quote_spanned!(span=> #(#cfgs)* let #spare = #way.share(&#name);));
                quote_spanned!(span=> ::core::clone::Clone::clone(&#spare))
            }
        };
        let mutability = declared_mut.or(parameter.is_owned().then(|| Token![mut](span)));
        self.before_attempt
            .extend(quote_spanned!(span=> #(#cfgs)* let #mutability #inner = #shadow;));
    }
}
