//! Arguments such as `impl Into<String>`, which every attempt can have without their being `Clone`.

use syn::{
    FnArg, GenericArgument, Ident, PathArguments, PathSegment, ReturnType, Signature, Type,
    TypeParamBound, WherePredicate,
};

use super::output;
use crate::tokens::free_idents;

#[derive(Clone)]
pub struct Generic {
    pub passing: Passing,
    /// The argument is wrapped in an `Option`.
    pub is_optional: bool,
}

#[derive(Clone)]
pub enum Passing {
    /// Converted to this type once, before the first attempt.
    Converted { target: Box<Type>, is_debug: bool },
    /// Lent to each attempt as `&mut`, which implements the same traits. A `&` would make the
    /// future `Send` only for a `Sync` type.
    Lent,
}

/// `in_body` lists the names that the body uses.
pub fn of(ty: &Type, sig: &Signature, in_body: impl Fn(&Ident) -> bool) -> Option<Generic> {
    let (inner, is_optional) = without_option(ty);
    let bounds: Vec<_> = match inner {
        Type::ImplTrait(opaque) => opaque.bounds.iter().collect(),
        Type::Path(path) => {
            let name = path.path.get_ident()?;
            bounds_of_parameter(name, sig).filter(|_| !in_body(name))?
        }
        _ => return None,
    };
    let is_static = |bound: &&TypeParamBound| matches!(bound, TypeParamBound::Lifetime(it) if it.ident == "static");
    let traits = bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last(),
        _ => None,
    });
    let is_one_of = |it: &PathSegment, names: &[&str]| names.iter().any(|name| it.ident == name);
    let traits = traits.filter(|it| !is_one_of(it, &["Send", "Sync", "Unpin", "Sized"]));
    let (debug, others): (Vec<_>, Vec<_>) = traits.partition(|it| it.ident == "Debug");

    let passing = match others[..] {
        [into] if into.ident == "Into" => Passing::Converted {
            target: output::inferred(type_argument(into)?).into(),
            is_debug: !debug.is_empty(),
        },
        _ if bounds.iter().any(is_static) || others.len() + debug.len() == 0 => return None,
        _ if others.iter().all(|it| is_one_of(it, &["AsRef", "Display", "Serialize"])) => {
            Passing::Lent
        }
        _ => return None,
    };
    Some(Generic { passing, is_optional })
}

/// The bounds of a type parameter that is used only as `impl Trait` could be, so that the body may
/// get another type in its place.
fn bounds_of_parameter<'a>(name: &Ident, sig: &'a Signature) -> Option<Vec<&'a TypeParamBound>> {
    let is_it = |ty: &Type| matches!(ty, Type::Path(path) if path.path.is_ident(name));
    let declared = sig.generics.type_params().find(|parameter| parameter.ident == *name)?;
    let predicates = sig.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let mut bounds: Vec<_> = declared.bounds.iter().collect();
    let mut elsewhere: Vec<_> =
        sig.generics.type_params().flat_map(|it| free_idents(&it.bounds)).collect();
    for predicate in predicates {
        match predicate {
            WherePredicate::Type(it) if is_it(&it.bounded_ty) => bounds.extend(&it.bounds),
            other => elsewhere.extend(free_idents(other)),
        }
    }
    for input in &sig.inputs {
        match input {
            FnArg::Typed(typed) if !is_it(without_option(&typed.ty).0) => {
                elsewhere.extend(free_idents(&typed.ty));
            }
            _ => {}
        }
    }
    if let ReturnType::Type(_, output) = &sig.output {
        elsewhere.extend(free_idents(output));
    }
    (!elsewhere.contains(name)).then_some(bounds)
}

fn without_option(ty: &Type) -> (&Type, bool) {
    match ty {
        Type::Group(group) => without_option(&group.elem),
        Type::Path(path) => {
            let option = path.path.segments.last().filter(|last| last.ident == "Option");
            option.and_then(type_argument).map_or((ty, false), |inner| (inner, true))
        }
        _ => (ty, false),
    }
}

fn type_argument(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(list) = &segment.arguments else { return None };
    match list.args.first()? {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    }
}
