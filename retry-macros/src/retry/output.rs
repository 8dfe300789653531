//! The function's return type, as generated code can spell it.

use syn::visit_mut::{self, VisitMut};
use syn::{AngleBracketedGenericArguments, GenericArgument, Type, parse_quote};

use crate::tokens::{flatten, free_idents, is_punct};

/// The return type with `_` for each `impl Trait`.
pub fn inferred(output: &Type) -> Type {
    let mut output = output.clone();
    EraseImplTrait.visit_type_mut(&mut output);
    output
}

pub fn is_named_result(output: &Type) -> bool {
    matches!(output, Type::Path(it) if it.path.segments.last().is_some_and(|it| it.ident == "Result"))
}

/// Whether it is written `Result<_, KsefApiError>`.
pub fn fails_with_ksef_api_error(output: &Type) -> bool {
    matches!(&flatten(output)[..], [.., comma, error, _] if is_punct(Some(comma), ",") && error.to_string() == "KsefApiError")
}

/// Whether a type has no part that is left to be inferred.
pub fn is_known(output: &Type) -> bool {
    !flatten(output).windows(2).any(|it| it[1].to_string() == "_" && !is_punct(it.first(), "'"))
}

/// The return type with `()` for a success type that has `impl Trait` in it. Used where only the
/// error type matters, and `_` could not be inferred.
pub fn with_known_value(output: &Type) -> Type {
    struct ReplaceValue;

    impl VisitMut for ReplaceValue {
        fn visit_angle_bracketed_generic_arguments_mut(
            &mut self,
            list: &mut AngleBracketedGenericArguments,
        ) {
            let value =
                list.args.iter_mut().find(|argument| matches!(argument, GenericArgument::Type(_)));
            if let Some(value) =
                value.filter(|value| free_idents(value).iter().any(|ident| ident == "impl"))
            {
                *value = parse_quote!(());
            }
        }
    }

    let mut output = output.clone();
    ReplaceValue.visit_type_mut(&mut output);
    inferred(&output)
}

struct EraseImplTrait;

impl VisitMut for EraseImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
