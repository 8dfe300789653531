use proc_macro2::TokenStream;
use quote::quote;
use syn::{DeriveInput, Field, Generics, Type, parse_quote};

use super::parse::{Case, parse};
use crate::tokens::{flatten, local, private_module};

pub fn expand(input: &DeriveInput) -> TokenStream {
    let mut generics = input.generics.clone();
    let (private, body) = match parse(input) {
        Ok(parsed) => {
            let private = private_module(parsed.krate.as_ref());
            bound_sources(&mut generics, &parsed.cases, &private);
            let arms = parsed.cases.iter().map(|case| arm(case, &private));
            let body = quote!(match *self { #(#arms)* });
            (private, body)
        }
        // The impl is still there, so that uses of the type raise no further errors.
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

fn arm(Case { path, fields, transient, .. }: &Case<'_>, private: &TokenStream) -> TokenStream {
    let members = fields.members();
    let names: Vec<_> = (0..fields.len()).map(|at| local(&format!("field{at}"))).collect();
    let known = quote!(::core::option::Option::None #(.or_else(|| #private::classified(#names).failure()))*);
    let failure = match transient {
        Some(transient) => quote!(#private::with_transience(#transient, #known)),
        None => quote!(#known.unwrap_or_else(#private::Failure::permanent)),
    };
    quote!(#path { #(#members: ref #names),* } => #failure,)
}

/// A field of a generic type defers only if that type is known to implement `Classify`. Where the
/// field is plainly the wrapped error, require it, or the error would silently be permanent.
fn bound_sources(generics: &mut Generics, cases: &[Case<'_>], private: &TokenStream) {
    let parameters: Vec<_> =
        generics.type_params().map(|parameter| parameter.ident.clone()).collect();
    for case in cases.iter().filter(|case| case.transient.is_none()) {
        for Field { ty, .. } in case.fields.iter().filter(|field| is_source(case, field)) {
            if matches!(ty, Type::Path(path) if parameters.iter().any(|name| path.path.is_ident(name)))
            {
                generics.make_where_clause().predicates.push(parse_quote!(#ty: #private::Classify));
            }
        }
    }
}

/// By thiserror's conventions.
fn is_source(case: &Case<'_>, field: &Field) -> bool {
    let mut messages = case.attrs.iter().filter(|attr| attr.path().is_ident("error"));
    field.ident.as_ref().is_some_and(|name| name == "source")
        || field
            .attrs
            .iter()
            .any(|attr| attr.path().is_ident("source") || attr.path().is_ident("from"))
        || messages.any(|attr| flatten(attr).iter().any(|token| token.to_string() == "transparent"))
}
