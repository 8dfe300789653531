//! Writes the statements around the body that give each attempt its arguments.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Block, Ident, Item, Signature, Stmt};

use super::bounds::{Generic, Passing};
use super::function::Body;
use super::parameters::{self, Borrows, Kind, Parameter};
use super::receiver::{RenameSelf, renamed};
use super::usage::{self, Usage};
use crate::tokens::{generated_at, relocated};

#[derive(Default)]
pub struct Statements {
    pub before_loop: TokenStream,
    pub before_attempt: TokenStream,
    pub in_attempt: TokenStream,
    pub after_attempt: TokenStream,
    pub before_retry: TokenStream,
    /// Whether `carry_over` names something, and with it every `&mut`.
    pub resumes: bool,
    /// The arguments that are `mut` only so that they can be refilled.
    made_mut: Vec<Parameter>,
    private: TokenStream,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    /// No attempt can move or change the argument, or its changes are meant to stay.
    None,
    /// Restored from a spare copy before each retry, if the type is `Clone`.
    Refill,
    /// Like `Refill`, but straight after each attempt, since a hook uses the argument.
    RefillAtOnce,
    /// A `&mut`, which each attempt shadows with a reborrow.
    Reborrow,
    /// A type that may hide a `&mut`. Each attempt shadows it with a reborrow or else a clone.
    Own,
    /// An option keeps or moves the argument, so each attempt clones a copy made beforehand.
    Share,
    /// Converted once or lent, as the argument's bounds allow.
    Generic,
}

pub struct Argument<'a> {
    pub parameter: &'a Parameter,
    pub usage: &'a Usage,
    pub treatment: Treatment,
    pub number: usize,
    /// Whether its type must allow what the body does with it in every attempt.
    pub is_checked: bool,
    pub is_carried: bool,
    /// Whether an option borrows it for the whole call.
    pub is_kept: bool,
}

impl Statements {
    pub fn new(private: &TokenStream) -> Self {
        Self { private: private.clone(), ..Self::default() }
    }

    pub fn add(&mut self, argument: &Argument<'_>, sig: &mut Signature, body: &mut Body<'_>) {
        let &Argument { parameter, usage, treatment, is_kept, .. } = argument;
        let Parameter { name, cfgs, kind, declared_mut, .. } = parameter;
        let span = generated_at(name.span());
        let is_refilled = matches!(treatment, Treatment::Refill | Treatment::RefillAtOnce);
        let is_shadowed = !is_refilled && treatment != Treatment::None;

        if is_refilled && argument.needs_no_whole_copy() && usage.moves_field {
            usage::copy_moved_fields(name, body.block, &self.private);
        }
        let mut inner = name.clone();
        if is_shadowed && inner == "self" {
            inner = renamed(inner.span());
            RenameSelf.visit_block_mut(body.block);
        }
        let needs_mut = match treatment {
            Treatment::Reborrow => false,
            Treatment::Share => declared_mut.is_some(),
            Treatment::Refill | Treatment::RefillAtOnce | Treatment::Own => true,
            Treatment::Generic => {
                matches!(parameter.generic, Some(Generic { passing: Passing::Lent, .. }))
            }
            Treatment::None => parameter.is_owned() && !is_kept,
        };
        if needs_mut && *kind == Kind::Matched {
            self.before_loop.extend(quote_spanned!(span=> #(#cfgs)* let mut #name = #name;));
        } else if needs_mut || is_shadowed {
            parameters::set_mut(sig, &mut body.rebindings, parameter, needs_mut);
        }
        if needs_mut && !is_shadowed && declared_mut.is_none() && usage.may_change {
            self.made_mut.push(parameter.clone());
        }
        if argument.is_checked && treatment != Treatment::Generic {
            self.check(argument);
        }
        self.treat(argument, &inner);

        // Force a capture by `&mut`, or by value for a shadow, which belongs to one attempt. An
        // `async` block would capture by `&`, and then be `Send` only if the type is `Sync`.
        let capture = match kind {
            Kind::Owned { .. } | Kind::Matched if is_shadowed => {
                return self
                    .in_attempt
                    .extend(quote_spanned!(span=> #(#cfgs)* let #declared_mut #inner = #inner;));
            }
            _ if is_kept && !is_shadowed => return,
            Kind::Owned { .. } | Kind::Matched => quote_spanned!(span=> &mut #inner),
            Kind::Unique { result_borrows: Borrows::No } => quote_spanned!(span=> &mut *#inner),
            Kind::Unique { .. } | Kind::Copy => return,
        };
        self.in_attempt.extend(quote_spanned!(span=> #(#cfgs)* let _ = #capture;));
    }

    /// A copy of the body that never runs, in which the arguments are only as mutable as the user
    /// declared them. The compiler then refuses a change just as it would in the plain function.
    pub fn mutability_check(&self, block: &Block, prelude: &TokenStream) -> Option<TokenStream> {
        self.made_mut.first()?;
        let (mut copy, private) = (block.clone(), &self.private);
        // Leave out nested items: the copy is placed inside the body, and sees the originals.
        copy.stmts
            .retain(|stmt| !matches!(stmt, Stmt::Item(item) if !matches!(item, Item::Macro(_))));
        let mut twins = TokenStream::new();
        for Parameter { name, cfgs, .. } in &self.made_mut {
            let twin = if name == "self" { renamed(name.span()) } else { name.clone() };
            if name == "self" {
                RenameSelf.visit_block_mut(&mut copy);
            }
            twins.extend(quote!(#(#cfgs)* let #twin = #private::never_like(&#name);));
        }
        let statements = &copy.stmts;
        Some(quote_spanned! {Span::mixed_site()=>
            if false {
                #twins
                let _unpolled = async { #prelude #(#statements)* };
                return #private::never();
            }
        })
    }

    /// Has the compiler refuse a type with which a retry would lose data.
    fn check(&mut self, &Argument { parameter, usage, treatment, .. }: &Argument<'_>) {
        let Parameter { cfgs, kind, declared_mut, is_file, .. } = parameter;
        let (check, blamed) = match (declared_mut, usage.moved_at) {
            _ if !parameter.is_owned() && !usage.may_be_written => ("read", parameter.name.span()),
            _ if !parameter.is_owned() || treatment == Treatment::None => {
                ("used", parameter.name.span())
            }
            (Some(_), _) => ("changed", parameter.name.span()),
            (None, Some(moved_at)) => ("moved", moved_at),
            (None, None) => ("used", parameter.name.span()),
        };
        let is_handed_on = declared_mut.is_some() || usage.moved_at.is_some() || usage.is_inspected;
        let probe = match kind {
            Kind::Copy if *is_file && is_handed_on => "probe_handle",
            Kind::Copy => return,
            Kind::Owned { wraps_unique: true, .. } if parameter.is_optional => "probe_inside",
            _ => "probe",
        };
        let (span, name, private) =
            (generated_at(blamed), located(&parameter.name, blamed), &self.private);
        let private = relocated(private, span);
        let (probe, check) = (Ident::new(probe, span), Ident::new(check, span));
        self.before_loop.extend(
            quote_spanned!(span=> #(#cfgs)* #private::#check(&#name, #private::#probe(&#name).way());),
        );
    }

    fn treat(&mut self, argument: &Argument<'_>, inner: &Ident) {
        let &Argument { parameter, usage, treatment, number, is_carried, .. } = argument;
        let Parameter { cfgs, declared_mut, .. } = parameter;
        let blamed =
            usage.moved_at.filter(|_| declared_mut.is_none()).unwrap_or(parameter.name.span());
        let (span, name, private) =
            (generated_at(blamed), located(&parameter.name, blamed), &self.private);
        let spare = format_ident!("spare{number}", span = span);
        let probe = Ident::new(if is_carried { "probe_carried" } else { "probe" }, span);
        let way = quote_spanned!(span=> #private::#probe(&#name).way());

        let shadow = match treatment {
            Treatment::None => return,
            Treatment::Refill | Treatment::RefillAtOnce => {
                let way = if argument.needs_no_whole_copy() {
                    unless_consumed(&way, usage, private)
                } else {
                    way
                };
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
            Treatment::Generic => self.convert_or_lend(parameter, &name, &spare),
        };
        // An owned argument gets its `mut` inside the attempt; see `add`.
        let mutability = declared_mut.filter(|_| !parameter.is_owned());
        self.before_attempt
            .extend(quote_spanned!(span=> #(#cfgs)* let #mutability #inner = #shadow;));
    }

    fn convert_or_lend(
        &mut self,
        parameter: &Parameter,
        name: &Ident,
        spare: &Ident,
    ) -> TokenStream {
        let (span, cfgs, private) = (spare.span(), &parameter.cfgs, &self.private);
        let private = relocated(private, span);
        let Some(Generic { passing, is_optional }) = &parameter.generic else {
            return quote!(#name);
        };
        let apply = |function: TokenStream, value: TokenStream| match is_optional {
            true => quote_spanned!(span=> ::core::option::Option::map(#value, #function)),
            false => quote_spanned!(span=> #function(#value)),
        };
        let Passing::Converted { target, is_debug } = passing else {
            return if *is_optional {
                quote_spanned!(span=> #name.as_mut())
            } else {
                quote_spanned!(span=> &mut #name)
            };
        };
        let converted = apply(quote!(::core::convert::Into::<#target>::into), quote!(#name));
        let way = quote_spanned!(span=> #private::probe(&#spare).way());
        self.before_loop.extend(quote_spanned! {span=>
            #(#cfgs)* let mut #spare = #converted;
            #(#cfgs)* #private::moved(&#spare, #way);
        });
        let hide = if *is_debug {
            quote!(#private::still_into_and_debug)
        } else {
            quote!(#private::still_into)
        };
        apply(hide, quote_spanned!(span=> #way.own(&mut #spare)))
    }
}

impl Argument<'_> {
    /// Whether the body only moves single fields, and calls methods that borrow by convention.
    fn needs_no_whole_copy(&self) -> bool {
        let can_copy_fields =
            matches!(self.parameter.kind, Kind::Owned { has_lifetime: false, .. });
        self.parameter.declared_mut.is_none()
            && !self.usage.may_move
            && (can_copy_fields || !self.usage.moves_field)
    }
}

/// An expression that gives `way` if one of the called methods takes `self` by value, and otherwise
/// a way that makes no copy. To find out, it declares by-value methods of the same names: lookup
/// prefers those to the type's `&self` methods, but not to its by-value ones.
fn unless_consumed(way: &TokenStream, usage: &Usage, private: &TokenStream) -> TokenStream {
    let mut methods: Vec<_> = usage.presumed_borrows.iter().map(|(_, method)| method).collect();
    methods.sort();
    methods.dedup();
    let methods =
        methods.into_iter().map(|method| Ident::new(&method.to_string(), Span::mixed_site()));
    let calls = usage.presumed_borrows.iter().fold(quote!(()), |rest, (place, method)| {
        let method = Ident::new(&method.to_string(), Span::mixed_site());
        quote!((#private::probe(&#place).way().specimen(&#place).#method(), #rest))
    });
    quote! {{
        trait Probe: ::core::marker::Sized { #(fn #methods(self) -> #private::Fallback { #private::Fallback })* }
        impl<T> Probe for T {}
        #private::returned(|| #calls).unless_consumed(#way)
    }}
}

/// The same variable, which errors show at `location`.
fn located(name: &Ident, location: Span) -> Ident {
    let mut name = name.clone();
    name.set_span(name.span().located_at(location));
    name
}
