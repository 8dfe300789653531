//! Turns the options that are fixed at compile time into one constant, which checks itself.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, GenericParam, Signature};

use super::options::{Given, Kind, Options};
use crate::tokens::{
    flatten, free_idents, generated_at, generated_over, is_member, is_punct, local,
};

/// An expression of type `&'static Plan`.
pub fn expand(
    options: &Options,
    sig: &Signature,
    resumes: bool,
    private: &TokenStream,
) -> TokenStream {
    let policy = local("policy");
    let timing = || options.0.iter().filter_map(|given| Some((given, given.spec.setting?)));
    let setters = timing().map(|(Given { spec, name, value }, _)| match spec.kind {
        Kind::Factor => {
            quote_spanned!(generated_at(value.span())=> .#name((#value) as ::core::primitive::f64))
        }
        _ => quote!(.#name(#value)),
    });
    let checks = timing().map(|(Given { name, value, .. }, setting)| {
        let (start, end) = generated_over(quote!(#name #value));
        let setting = Ident::new(setting, start);
        let method = quote_spanned!(start=> policy.blame);
        let arguments = quote_spanned!(end=> (#private::Setting::#setting));
        quote!(#method #arguments;)
    });

    let name = options.value("name").map(|name| quote!(.name(#name)));
    let codes = options.value("retry_codes");
    let codes =
        codes.map(|codes| quote_spanned!(generated_at(codes.span())=> .retry_codes(&#codes)));
    let idempotent = options.value("idempotent").map(|flag| quote!(.idempotent(#flag)));
    let start_over = options.value("start_over").map(|flag| quote!(.start_over(#flag)));
    let resumes = resumes.then(|| quote!(.resumes()));
    let site = quote!(
        enum __KsefRetry {}
    );
    let plan = quote!({
        let #policy = #private::Built(#private::RetryPolicy::builder() #(#setters)* .build());
        #(#checks)*
        &#policy.plan::<__KsefRetry>() #name #codes #idempotent #start_over #resumes
    });

    // Prefer a `const` item: `cargo check` evaluates it, but not a `const` block. A value that uses
    // generics needs the block, since an item cannot see them.
    let mut constants = options
        .0
        .iter()
        .filter(|given| !matches!(given.spec.kind, Kind::Value | Kind::Crate | Kind::Arguments));
    if constants.any(|given| may_be_generic(&given.value, sig)) {
        quote!({ #site const #plan })
    } else {
        quote!({ #site const __KSEF_RETRY: &#private::Plan = #plan; __KSEF_RETRY })
    }
}

fn may_be_generic(value: &Expr, sig: &Signature) -> bool {
    if matches!(value, Expr::Lit(_)) {
        return false;
    }
    let is_declared = |ident: &Ident| {
        sig.generics.params.iter().any(|param| match param {
            GenericParam::Type(param) => param.ident == *ident,
            GenericParam::Const(param) => param.ident == *ident,
            GenericParam::Lifetime(_) => false,
        })
    };
    let is_method =
        sig.receiver().is_some() || free_idents(sig).iter().any(|ident| ident == "Self");
    let tokens = flatten(value);
    tokens.iter().enumerate().any(|(at, token)| match token {
        TokenTree::Ident(ident) if !is_member(&tokens[..at]) => {
            ident == "Self"
                || is_declared(ident)
                || (is_method && looks_generic(ident, &tokens[at + 1..]))
        }
        _ => false,
    })
}

/// Guesses whether a name such as `N` or `Config::ATTEMPTS` comes from the generics of the
/// enclosing `impl`, which the macro cannot see. After a wrong yes, a bad value is caught by
/// `cargo build` but not by `cargo check`.
fn looks_generic(ident: &Ident, after: &[TokenTree]) -> bool {
    let name = ident.to_string();
    let is_upper = |text: &str| !text.contains(char::is_lowercase);
    let names_constant = is_punct(after.first(), ":")
        && after.get(2).is_some_and(|next| is_upper(&next.to_string()));
    let is_qualified = after.first().is_some_and(|next| next.to_string() == "as")
        && after.iter().any(|token| is_punct(Some(token), ":"));
    name.starts_with(char::is_uppercase) && (name.len() == 1 || names_constant || is_qualified)
}
