use proc_macro2::TokenStream;
use quote::quote;
use syn::{DeriveInput, Field, Generics, Ident, Type, WherePredicate, parse_quote};

use super::parse::{Case, parse};
use crate::tokens::{flatten, local, private_module};

pub fn expand(input: &DeriveInput) -> TokenStream {
    let mut generics = input.generics.clone();
    let (private, body) = match parse(input) {
        Ok(parsed) => {
            let private = private_module(parsed.krate.as_ref());
            let arms = parsed.cases.iter().map(|case| arm(case, &mut generics, &private));
            let body = quote!(match *self { #(#arms)* });
            (private, body)
        }
        // Emit the impl beside the error, so that uses of the type raise no further errors.
        Err(error) => (private_module(None), error.into_compile_error()),
    };
    let name = &input.ident;
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        impl #impl_generics #private::Classify for #name #type_generics #where_clause {
            fn classify(&self) -> #private::Failure {
                #body
            }
        }
    }
}

fn arm(case: &Case<'_>, generics: &mut Generics, private: &TokenStream) -> TokenStream {
    let Case { path, fields, transient, .. } = case;
    let members = fields.members();
    let names: Vec<_> = (0..fields.len()).map(|at| local(&format!("field{at}"))).collect();
    let answers = fields.iter().zip(&names).map(|(field @ Field { ty, .. }, name)| {
        // A probe sees only a type parameter's declared bounds, so without `Classify` among them it
        // would treat every such field as permanent.
        if transient.is_none() && is_unbounded_parameter(ty, generics) {
            let predicates = &mut generics.make_where_clause().predicates;
            if !is_source(case, field) {
                predicates.push(parse_quote!(#ty: 'static));
                return quote!(#private::recognise(#name));
            }
            predicates.push(parse_quote!(#ty: #private::Classify));
        }
        quote!(#private::classified(#name).failure())
    });
    let known = quote!(::core::option::Option::None #(.or_else(|| #answers))*);
    let failure = match transient {
        Some(true) => quote!(#private::inform(#private::Failure::transient(), #known)),
        Some(false) => quote!(#private::inform(#private::Failure::permanent(), #known)),
        None => quote!(#known.unwrap_or_else(#private::Failure::permanent)),
    };
    quote!(#path { #(#members: ref #names),* } => #failure,)
}

/// Whether this is a sized type parameter that is not declared to implement `Classify`.
fn is_unbounded_parameter(ty: &Type, generics: &Generics) -> bool {
    let is_named =
        |ty: &Type, name: &Ident| matches!(ty, Type::Path(path) if path.path.is_ident(name));
    let Some(parameter) = generics.type_params().find(|parameter| is_named(ty, &parameter.ident))
    else {
        return false;
    };
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let more = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(bounded) if is_named(&bounded.bounded_ty, &parameter.ident) => {
            Some(&bounded.bounds)
        }
        _ => None,
    });
    !more
        .chain([&parameter.bounds])
        .flat_map(flatten)
        .any(|token| matches!(&*token.to_string(), "Classify" | "?"))
}

/// Whether the field is plainly the wrapped error, by thiserror's conventions.
fn is_source(case: &Case<'_>, field: &Field) -> bool {
    let mut messages = case.attrs.iter().filter(|attr| attr.path().is_ident("error"));
    field.ident.as_ref().is_some_and(|name| name == "source")
        || field
            .attrs
            .iter()
            .any(|attr| attr.path().is_ident("source") || attr.path().is_ident("from"))
        || messages.any(|attr| flatten(attr).iter().any(|token| token.to_string() == "transparent"))
}
