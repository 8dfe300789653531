//! Makes every attempt see its arguments as the caller passed them.
//!
//! The originals stay where they are, so they are dropped as in the plain function. One that an
//! attempt may move or change is shadowed for that attempt; the runtime's `probe` picks how.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Attribute, FnArg, Ident, Local, Pat, ReceiverKind, Signature, Token, Type};

use super::function::Body;
use super::receiver::{RenameSelf, renamed};
use super::usage::{self, Usage, bindings};
use crate::tokens::{flatten, generated_at, is_punct};

/// The statements that go around the body.
#[derive(Default)]
pub struct Statements {
    pub before_loop: TokenStream,
    pub before_attempt: TokenStream,
    pub in_attempt: TokenStream,
}

struct Argument {
    name: Ident,
    cfgs: Vec<Attribute>,
    declared_mut: Option<Token![mut]>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A shared reference or a primitive.
    Copy,
    Unique {
        result_borrows: Borrows,
    },
    Owned,
    /// Bound by a pattern through a reference, where writing `mut` would change the binding's type.
    Matched,
}

/// Whether the function's result can borrow from an argument.
#[derive(Clone, Copy, PartialEq)]
enum Borrows {
    No,
    /// Through `impl Trait`.
    Perhaps,
    Yes,
}

/// `held` names the variables that an option borrows for the whole call.
pub fn prepare(
    sig: &mut Signature,
    body: &mut Body<'_>,
    held: &[Ident],
    private: &TokenStream,
) -> Statements {
    let arguments = collect(sig, body);
    let usages = usage::of(arguments.iter().map(|argument| argument.name.clone()), body.block);
    let mut statements = Statements::default();
    let (mut wrapped, mut shadows_self) = (Vec::new(), false);

    for (argument, usage) in arguments.iter().zip(usages).filter(|(_, usage)| usage.is_used) {
        let Argument { name, cfgs, kind, .. } = argument;
        let span = generated_at(
            usage.moved_at.filter(|_| argument.declared_mut.is_none()).unwrap_or(name.span()),
        );
        let is_held = held.contains(name);
        let is_owned = matches!(kind, Kind::Owned | Kind::Matched);
        let mut inner = name.clone();

        if is_owned && !is_held && *kind == Kind::Matched {
            statements.before_loop.extend(quote_spanned!(span=> #(#cfgs)* let mut #name = #name;));
        }
        let shadow = argument.shadow(usage, is_held, private, span);
        if shadow.is_some() || is_owned {
            set_mut(sig, &mut body.rebindings, name, *kind == Kind::Owned && !is_held);
        }
        if let Some(value) = &shadow {
            if name == "self" {
                (inner, shadows_self) = (renamed(name.span()), true);
            }
            let mutability = match argument.declared_mut {
                None if is_owned => Some(Token![mut](span)),
                declared => declared,
            };
            statements
                .before_attempt
                .extend(quote_spanned!(span=> #(#cfgs)* let #mutability #inner = #value;));
            if is_owned && usage.is_borrowed {
                wrapped.push(name.clone());
            }
        }
        // An `async` block captures by `&` where it can, and would not be `Send` for a type that is
        // `Send` but not `Sync`.
        let capture = match kind {
            _ if is_held && shadow.is_none() => continue,
            Kind::Owned | Kind::Matched => quote_spanned!(span=> &mut #inner),
            Kind::Unique { result_borrows: Borrows::No } => quote_spanned!(span=> &mut *#inner),
            Kind::Unique { .. } | Kind::Copy => continue,
        };
        statements.in_attempt.extend(quote_spanned!(span=> #(#cfgs)* let _ = #capture;));
    }

    if !wrapped.is_empty() {
        usage::unwrap_borrows(wrapped.into_iter(), body.block);
        statements.before_loop.extend(quote!(use #private::Unwrap as _;));
    }
    if shadows_self {
        RenameSelf.visit_block_mut(body.block);
    }
    statements
}

impl Argument {
    /// The attempt's own value of this argument, if it needs one.
    fn shadow(
        &self,
        usage: Usage,
        is_held: bool,
        private: &TokenStream,
        span: Span,
    ) -> Option<TokenStream> {
        let mut name = self.name.clone();
        name.set_span(name.span().located_at(span));
        let (is_mut, is_moved) = (self.declared_mut.is_some(), usage.moved_at.is_some());
        let method = match self.kind {
            Kind::Copy => return is_mut.then(|| name.into_token_stream()),
            Kind::Unique { result_borrows } => {
                // Passing it to a function reborrows by itself, and as a shared reference where it can.
                let may_be_lost =
                    (is_moved || usage.needs_whole) && result_borrows != Borrows::Yes && !is_held;
                return (is_mut || may_be_lost || usage.is_in_move_closure)
                    .then(|| quote_spanned!(span=> &mut *#name));
            }
            _ if !is_mut && !usage.may_move => return None,
            _ if is_held && (is_mut || is_moved) => "shared_owned",
            _ if is_held => "shared",
            _ if is_mut => "changed",
            _ if is_moved => "moved",
            _ if usage.needs_whole => "whole",
            _ => "dotted",
        };
        let method = Ident::new(method, span);
        let mutability = (!is_held).then(|| Token![mut](span));
        Some(quote_spanned!(span=> #private::probe(&#name).way().#method(&#mutability #name)))
    }
}

fn collect(sig: &mut Signature, body: &mut Body<'_>) -> Vec<Argument> {
    let is_async_trait = sig.asyncness.is_none();
    let borrows_self =
        sig.receiver().is_some_and(|receiver| matches!(receiver.kind, ReceiverKind::Reference(..)));
    let output = flatten(&body.output);
    let mut rebindings = body.rebindings.iter_mut();
    let mut arguments = Vec::new();

    for input in &mut sig.inputs {
        match input {
            FnArg::Receiver(receiver) => {
                let kind = match &receiver.kind {
                    ReceiverKind::Reference(_, _, None) => Kind::Copy,
                    ReceiverKind::Reference(_, lifetime, Some(_)) => {
                        unique(&output, lifetime.as_ref(), true)
                    }
                    ReceiverKind::Typed(_, ty) => kind_of(ty, &output, true),
                    _ => Kind::Owned,
                };
                let (mut name, mut declared_mut) =
                    (receiver.self_token.into(), receiver.mutability);
                if let Some(local) = rebindings.next() {
                    bindings(&mut local.pat, |it| {
                        (name, declared_mut) = (it.ident.clone(), it.mutability);
                    });
                }
                let declared_mut =
                    declared_mut.filter(|_| !matches!(receiver.kind, ReceiverKind::Reference(..)));
                arguments.push(Argument { name, cfgs: Vec::new(), declared_mut, kind });
            }
            FnArg::Typed(typed) => {
                let is_rebound = is_async_trait && !matches!(*typed.ty, Type::Reference(_));
                let local = if is_rebound { rebindings.next() } else { None };
                let pat = local.map_or(&mut *typed.pat, |local| &mut local.pat);
                let kind = match pat {
                    Pat::Ident(_) => kind_of(&typed.ty, &output, !borrows_self),
                    _ if flatten(&typed.ty).iter().any(|token| is_punct(Some(token), "&")) => {
                        Kind::Matched
                    }
                    _ => Kind::Owned,
                };
                let cfgs: Vec<_> = typed
                    .attrs
                    .iter()
                    .filter(|attr| attr.path().is_ident("cfg"))
                    .cloned()
                    .collect();
                bindings(pat, |binding| {
                    let (kind, declared_mut) = match binding.by_ref {
                        Some(_) => (Kind::Matched, None),
                        None => (kind, binding.mutability),
                    };
                    arguments.push(Argument {
                        name: binding.ident.clone(),
                        cfgs: cfgs.clone(),
                        declared_mut,
                        kind,
                    });
                });
            }
        }
    }
    arguments
}

/// `takes_elided` says whether a lifetime left out of the result could be this argument's.
fn kind_of(ty: &Type, output: &[TokenTree], takes_elided: bool) -> Kind {
    const PRIMITIVES: &[&str] = &[
        "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16",
        "u32", "u64", "u128", "usize",
    ];
    match ty {
        Type::Group(group) => kind_of(&group.elem, output, takes_elided),
        Type::Reference(reference) if reference.mutability.is_some() => {
            unique(output, reference.lifetime.as_ref(), takes_elided)
        }
        Type::Reference(_) => Kind::Copy,
        Type::Path(path)
            if path
                .path
                .get_ident()
                .is_some_and(|name| PRIMITIVES.contains(&&*name.to_string())) =>
        {
            Kind::Copy
        }
        _ => Kind::Owned,
    }
}

fn unique(output: &[TokenTree], lifetime: Option<&syn::Lifetime>, takes_elided: bool) -> Kind {
    let mut result_borrows = Borrows::No;
    for (at, token) in output.iter().enumerate() {
        let next = output.get(at + 1).map(ToString::to_string).unwrap_or_default();
        let is_own = lifetime.is_some_and(|lifetime| lifetime.ident == next);
        match (&*token.to_string(), &*next) {
            ("'", _) if is_own => result_borrows = Borrows::Yes,
            ("'", "_") if takes_elided => result_borrows = Borrows::Yes,
            ("&", next) if takes_elided && next != "'" => result_borrows = Borrows::Yes,
            ("impl" | "Cow", _) if result_borrows == Borrows::No => {
                result_borrows = Borrows::Perhaps;
            }
            _ => {}
        }
    }
    Kind::Unique { result_borrows }
}

/// Adds or removes `mut` where `name` is bound. Callers and docs do not see the difference.
fn set_mut(sig: &mut Signature, rebindings: &mut [&mut Local], name: &Ident, is_mut: bool) {
    // With the name's own span: `#[instrument]` takes the hygiene of `self` from the first token.
    let mutability = is_mut.then(|| Token![mut](name.span()));
    let set = |pat: &mut Pat| {
        let mut found = false;
        bindings(pat, |binding| {
            if binding.ident == *name && binding.by_ref.is_none() {
                (binding.mutability, found) = (mutability, true);
            }
        });
        found
    };
    if rebindings.iter_mut().any(|local| set(&mut local.pat)) {
        return;
    }
    for input in &mut sig.inputs {
        match input {
            FnArg::Receiver(receiver) if name == "self" => receiver.mutability = mutability,
            FnArg::Receiver(_) => {}
            FnArg::Typed(typed) => _ = set(&mut typed.pat),
        }
    }
}
