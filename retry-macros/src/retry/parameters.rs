//! The variables that a function's parameters bind, and what their types look like.

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Ident, Lifetime, Local, Pat, ReceiverKind, Signature, Token, Type};

use super::bounds::{self, Generic};
use super::function::Body;
use super::syntax::bindings;
use crate::tokens::{flatten, free_idents, is_punct};

#[derive(Clone)]
pub struct Parameter {
    pub name: Ident,
    pub cfgs: Vec<Attribute>,
    pub declared_mut: Option<Token![mut]>,
    pub kind: Kind,
    pub generic: Option<Generic>,
    /// The type is a `&mut` or contains one, as `Option<&mut T>` does.
    pub holds_unique_borrow: bool,
    pub is_optional: bool,
    pub is_file: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A shared reference or a primitive.
    Copy,
    Unique {
        result_borrows: Borrows,
    },
    Owned {
        /// The type has a lifetime or a reference in it, so it could be an alias of `&mut T`.
        has_lifetime: bool,
        /// `Pin<&mut T>` or `Option<&mut T>`.
        wraps_unique: bool,
    },
    /// Bound by a pattern through a reference, where writing `mut` would change the binding's type.
    Matched,
}

/// Whether the function's result can borrow from an argument.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Borrows {
    No,
    /// Through `impl Trait`, or a `Cow` with its lifetime left out.
    Perhaps,
    Yes,
}

const PLAINLY_OWNED: Kind = Kind::Owned { has_lifetime: false, wraps_unique: false };

impl Parameter {
    /// The name as the user wrote it, before `#[async_trait]` renamed `self`.
    pub fn written_name(&self) -> String {
        if self.name == "__self" { "self".to_owned() } else { self.name.to_string() }
    }

    pub fn is_owned(&self) -> bool {
        matches!(self.kind, Kind::Owned { .. } | Kind::Matched)
    }
}

pub fn collect(sig: &mut Signature, body: &mut Body<'_>) -> Vec<Parameter> {
    let borrows_self =
        sig.receiver().is_some_and(|receiver| matches!(receiver.kind, ReceiverKind::Reference(..)));
    let output = flatten(&body.output);
    let mut parameters = Vec::new();

    let in_body = |name: &Ident| free_idents(&*body.block).contains(name);
    let generic = |input: &FnArg| match input {
        FnArg::Typed(typed) => bounds::of(&typed.ty, sig, in_body),
        FnArg::Receiver(_) => None,
    };
    let generics: Vec<_> = sig.inputs.iter().map(generic).collect();

    for (input, generic) in sig.inputs.iter_mut().zip(generics) {
        let holds_unique_borrow = holds_unique_borrow(input);
        match input {
            FnArg::Receiver(receiver) => {
                let kind = match &receiver.kind {
                    ReceiverKind::Reference(_, _, None) => Kind::Copy,
                    ReceiverKind::Reference(_, lifetime, Some(_)) => {
                        unique(&output, lifetime.as_ref(), true)
                    }
                    ReceiverKind::Typed(_, ty) => kind_of(ty, &output, true),
                    _ => PLAINLY_OWNED,
                };
                let (mut name, mut declared_mut) =
                    (receiver.self_token.into(), receiver.mutability);
                if let Some(pat) = rebinding_of(&name, &[], &mut body.rebindings) {
                    bindings(pat, |it| (name, declared_mut) = (it.ident.clone(), it.mutability));
                }
                let declared_mut = declared_mut.filter(|_| !borrows_self);
                parameters.push(Parameter {
                    name,
                    cfgs: Vec::new(),
                    declared_mut,
                    kind,
                    generic,
                    holds_unique_borrow,
                    is_optional: false,
                    is_file: false,
                });
            }
            FnArg::Typed(typed) => {
                let cfgs: Vec<_> = cfgs_in(&typed.attrs).cloned().collect();
                let rebinding = match &*typed.pat {
                    Pat::Ident(outer) => rebinding_of(&outer.ident, &cfgs, &mut body.rebindings),
                    _ => None,
                };
                let pat = rebinding.unwrap_or(&mut typed.pat);
                let kind = match pat {
                    Pat::Ident(_) => kind_of(&typed.ty, &output, !borrows_self),
                    _ if has_punct(&typed.ty, "&") => Kind::Matched,
                    _ => PLAINLY_OWNED,
                };
                let names = flatten(&typed.ty);
                let is_named = |token: Option<&TokenTree>, name| matches!(token, Some(TokenTree::Ident(it)) if it == name);
                let generic = generic.filter(|_| matches!(pat, Pat::Ident(_)));
                bindings(pat, |binding| {
                    let (kind, declared_mut) = match binding.by_ref {
                        Some(_) => (Kind::Matched, None),
                        None => (kind, binding.mutability),
                    };
                    parameters.push(Parameter {
                        name: binding.ident.clone(),
                        cfgs: cfgs.clone(),
                        declared_mut,
                        kind,
                        generic: generic.clone(),
                        holds_unique_borrow,
                        is_optional: is_named(names.first(), "Option"),
                        is_file: is_named(names.last(), "File"),
                    });
                });
            }
        }
    }
    parameters
}

/// The pattern into which `#[async_trait]` has moved a parameter.
fn rebinding_of<'a>(
    name: &Ident,
    cfgs: &[Attribute],
    rebindings: &'a mut [&mut Local],
) -> Option<&'a mut Pat> {
    let takes_it = |local: &Local| {
        has_cfgs(&local.attrs, cfgs)
            && local.init.as_ref().is_some_and(|init| free_idents(&init.expr).contains(name))
    };
    rebindings.iter_mut().find(|local| takes_it(local)).map(|local| &mut local.pat)
}

fn cfgs_in(attrs: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attrs.iter().filter(|attr| attr.path().is_ident("cfg"))
}

/// Tells apart arguments of one name.
fn has_cfgs(attrs: &[Attribute], cfgs: &[Attribute]) -> bool {
    let text = |attr: &Attribute| attr.to_token_stream().to_string();
    cfgs_in(attrs).map(text).eq(cfgs.iter().map(text))
}

fn holds_unique_borrow(input: &FnArg) -> bool {
    struct Finder(bool);

    impl VisitMut for Finder {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::Reference(reference) => self.0 |= reference.mutability.is_some(),
                // A `&mut` in there belongs to a callback's signature.
                Type::ImplTrait(_) | Type::TraitObject(_) | Type::FnPtr(_) => {}
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }
    }

    let mut finder = Finder(false);
    match input {
        FnArg::Receiver(receiver) => match &receiver.kind {
            ReceiverKind::Reference(_, _, mutability) => return mutability.is_some(),
            ReceiverKind::Typed(_, ty) => finder.visit_type_mut(&mut ty.clone()),
            _ => {}
        },
        FnArg::Typed(typed) => finder.visit_type_mut(&mut typed.ty.clone()),
    }
    finder.0
}

fn has_punct(ty: &Type, chars: &str) -> bool {
    flatten(ty).iter().any(|token| is_punct(Some(token), chars))
}

pub fn is_primitive(name: &Ident) -> bool {
    let name = name.to_string();
    let width = name.strip_prefix(['i', 'u', 'f']);
    matches!(&*name, "bool" | "char")
        || matches!(width, Some("8" | "16" | "32" | "64" | "128" | "size"))
}

/// `takes_elided` says whether a lifetime left out of the result could be this argument's.
fn kind_of(ty: &Type, output: &[TokenTree], takes_elided: bool) -> Kind {
    match ty {
        Type::Group(group) => kind_of(&group.elem, output, takes_elided),
        Type::Reference(reference) if reference.mutability.is_some() => {
            unique(output, reference.lifetime.as_ref(), takes_elided)
        }
        Type::Reference(_) => Kind::Copy,
        Type::Path(path) if path.path.get_ident().is_some_and(is_primitive) => Kind::Copy,
        _ => {
            let is_wrapper = |name: &Ident| name == "Pin" || name == "Option";
            let wraps_unique = matches!(ty, Type::Path(path) if path.path.segments.last().is_some_and(|last| {
                is_wrapper(&last.ident)
                    && is_punct(flatten(&last.arguments).get(1), "&")
                    && free_idents(&last.arguments).iter().any(|ident| ident == "mut")
            }));
            Kind::Owned { has_lifetime: has_punct(ty, "'&"), wraps_unique }
        }
    }
}

fn unique(output: &[TokenTree], lifetime: Option<&Lifetime>, takes_elided: bool) -> Kind {
    let mut result_borrows = Borrows::No;
    for (at, token) in output.iter().enumerate() {
        let next = output.get(at + 1).map(ToString::to_string).unwrap_or_default();
        let is_own = lifetime.is_some_and(|lifetime| lifetime.ident == next);
        let found = match (&*token.to_string(), &*next) {
            ("'", _) if is_own => Borrows::Yes,
            ("'", "_") if takes_elided => Borrows::Yes,
            ("&", next) if takes_elided && next != "'" => Borrows::Yes,
            ("Cow", _) if takes_elided && !is_punct(output.get(at + 2), "'") => Borrows::Perhaps,
            ("impl", _) => Borrows::Perhaps,
            _ => continue,
        };
        if found > result_borrows {
            result_borrows = found;
        }
    }
    Kind::Unique { result_borrows }
}

/// Adds or removes `mut` where the parameter is bound. Callers and docs do not see the difference.
pub fn set_mut(
    sig: &mut Signature,
    rebindings: &mut [&mut Local],
    parameter: &Parameter,
    is_mut: bool,
) {
    let Parameter { name, cfgs, .. } = parameter;
    // `mut` gets the name's span, since `#[instrument]` takes the hygiene of `self` from the
    // parameter's first token.
    let adjust = |old: &mut Option<Token![mut]>| {
        *old = is_mut.then(|| old.unwrap_or(Token![mut](name.span())));
    };
    let set = |pat: &mut Pat| {
        let mut found = false;
        bindings(pat, |binding| {
            if binding.ident == *name && binding.by_ref.is_none() {
                adjust(&mut binding.mutability);
                found = true;
            }
        });
        found
    };
    if rebindings.iter_mut().any(|local| has_cfgs(&local.attrs, cfgs) && set(&mut local.pat)) {
        return;
    }
    for input in &mut sig.inputs {
        match input {
            FnArg::Receiver(receiver) if name == "self" => adjust(&mut receiver.mutability),
            FnArg::Typed(typed) if has_cfgs(&typed.attrs, cfgs) => _ = set(&mut typed.pat),
            _ => {}
        }
    }
}
