//! `#[ksef_retry]`: parse, validate, expand.

mod arguments;
mod bounds;
mod expand;
mod function;
mod macros;
mod methods;
mod options;
mod output;
mod parameters;
mod plan;
mod receiver;
mod spawns;
mod statements;
mod syntax;
mod usage;
mod validate;

use proc_macro2::TokenStream;
use quote::ToTokens;

use function::Function;
use options::Options;

pub fn expand(options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let options: Options = syn::parse2(options)?;
    let mut function: Function = syn::parse2(item)?;
    validate::options(&options, &function.sig)?;
    expand::wrap_body(&mut function, options)?;
    Ok(function.into_token_stream())
}
