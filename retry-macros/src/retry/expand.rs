//! Writes the loop around the body. The loop only calls the runtime, which has all the retry rules.
//!
//! The body becomes an `async` block, not a closure, which would break `&mut self` and `Send`.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Expr, Result, Signature, Stmt, Type};

use super::function::{Body, Function, with_body};
use super::options::{Given, Kind, Lifespan, Options};
use super::receiver::RenameSelf;
use super::statements::Statements;
use super::{arguments, output, plan, spawns, validate};
use crate::tokens::{generated_at, local, private_module, relocated};

pub fn wrap_body(function: &mut Function, mut options: Options) -> Result<()> {
    if function.sig.asyncness.is_none() {
        // `#[async_trait]` has moved `self` into `__self`, so the options must use that name too.
        let values = options.0.iter_mut().filter(|given| given.spec.kind == Kind::Value);
        values.for_each(|given| RenameSelf.visit_expr_mut(&mut given.value));
    }
    with_body(&mut function.sig, &mut function.block, |sig, mut body| {
        validate::output(&body.output)?;
        spawns::refuse(body.block, &options)?;
        let retry_loop = retry_loop(&options, sig, &mut body)?;
        body.block.stmts = vec![Stmt::Expr(Expr::Verbatim(retry_loop), None)];
        Ok(())
    })
}

fn retry_loop(options: &Options, sig: &mut Signature, body: &mut Body<'_>) -> Result<TokenStream> {
    let private = &private_module(options.krate());
    let [call, ending, result, cancel] = ["call", "ending", "result", "cancel"].map(local);

    let statements = arguments::prepare(sig, body, options, private)?;
    let Statements {
        before_loop,
        before_attempt,
        in_attempt,
        after_attempt,
        before_retry,
        resumes,
        ..
    } = &statements;

    let output = output::inferred(&body.output);
    // The first `return` fixes the block's type, so that coercions and type errors are the body's.
    let fix_type = quote!(if false { return #private::never::<#output>(); });
    let mutability_check = statements.mutability_check(body.block, &fix_type);
    let prelude = quote!(#fix_type #in_attempt #mutability_check);
    let after_items =
        body.block.stmts.iter().take_while(|stmt| matches!(stmt, Stmt::Item(_))).count();
    body.block.stmts.insert(after_items, Stmt::Expr(Expr::Verbatim(prelude), None));
    let block = &body.block;
    let block = quote_spanned!(generated_at(block.brace_token.span.open())=> async #block);

    let failing = output::with_known_value(&body.output);
    let plan = plan::expand(options, sig, *resumes, private);
    let values = options.0.iter().filter(|given| given.spec.kind == Kind::Value);
    let evaluations = values.map(|given| evaluate(given, &failing, private));

    let (start, attempt, convert, wait) = if options.need_controls() {
        let own = options.get("policy").map(|_| quote!(#private::Plan::clone));
        let cancel = match options.get("cancel") {
            Some(_) => quote!(#cancel.as_mut()),
            None => quote!(::core::future::pending::<()>()),
        };
        let convert = match given_hook(options, "into_error", &failing, private) {
            Some(hook) => quote!(|#result| #private::Converter::convert(&#hook, #result)),
            None => about_output("convert", &failing, private),
        };
        // No separate wait: `attempt` begins with it, so that `cancel` can interrupt it.
        (
            quote!(#private::Controlled::new(#own(#plan))),
            quote!(attempt(#cancel, #block)),
            quote!(#convert,),
            None,
        )
    } else {
        // Without controls, the error type need not be able to hold the library's own.
        let convert = if output::is_known(&failing) {
            quote!(#private::conversion::<#failing>().if_any())
        } else {
            quote!(::core::option::Option::None)
        };
        let attempt = if options.get("idempotent").is_some() {
            quote!(declared_attempt(#convert, #block))
        } else {
            quote!(attempt(#block))
        };
        (
            quote!(#private::Plain::new(#plan)),
            attempt,
            quote!(#convert,),
            Some(quote!(#call.wait().await;)),
        )
    };
    let span = generated_at(body.output.span());
    let settle = match hooks(options, &failing, private) {
        Some(hooks) => quote_spanned!(span=> call.settle::<#output>(#ending, #convert #hooks)),
        None => quote_spanned!(span=> call.settle_without_hooks::<#output>(#ending)),
    };
    // Leaving here, and not through `settle`, makes a success cheaper. A type that is no `Result`
    // would be reported twice.
    let on_success = (wait.is_some() && output::is_named_result(&body.output)).then(
        || quote_spanned!(span=> if call.has_succeeded::<#output>(&#ending) { break #ending; }),
    );
    // The inner block ends before the wait, so that no result or error is held across it.
    let once = quote! {{
        let #ending = { #before_attempt #call.#attempt.await };
        #after_attempt
        #on_success
        if let ::core::option::Option::Some(#result) = #settle {
            break #result;
        }
    }};
    // With one attempt the loop always breaks, so the borrow checker lets the body move arguments.
    let again = if options.is_single_attempt() {
        quote!(break #private::never();)
    } else {
        quote!(#wait #before_retry)
    };
    Ok(quote! {
        #before_loop
        let mut #call = #start;
        #(#evaluations)*
        return loop { #once #again };
    })
}

/// The statement that evaluates an option, once a call.
fn evaluate(
    given @ Given { spec, value, .. }: &Given,
    output: &Type,
    private: &TokenStream,
) -> TokenStream {
    let span = generated_at(value.span());
    let (call, variable, method) = (local("call"), local(spec.name), Ident::new(spec.name, span));
    match spec.name {
        _ if given.lifespan() == Some(Lifespan::Remade) => TokenStream::new(),
        "classify" | "on_retry" | "into_error" => {
            let hook = hook(given, output, private);
            quote!(let mut #variable = #hook;)
        }
        "cancel" => quote! {
            let mut #variable = ::core::pin::pin!(#private::cancellation(#value));
        },
        _ => quote_spanned!(span=> { let value = &(#value); #call.#method(value); }),
    }
}

fn hook(Given { name, value, .. }: &Given, output: &Type, private: &TokenStream) -> TokenStream {
    let span = generated_at(value.span());
    let (private, name) = (relocated(private, span), Ident::new(&name.to_string(), span));
    quote_spanned!(span=> #private::Hooks::<#output>::#name(#value))
}

/// An expression for the hook of this name, if it is given.
fn given_hook(
    options: &Options,
    name: &str,
    output: &Type,
    private: &TokenStream,
) -> Option<TokenStream> {
    let given = options.get(name)?;
    let is_remade = given.lifespan() == Some(Lifespan::Remade);
    Some(if is_remade { hook(given, output, private) } else { local(name).into_token_stream() })
}

/// The `classify` and `on_retry` arguments of `settle`, unless the call needs none.
fn hooks(options: &Options, output: &Type, private: &TokenStream) -> Option<TokenStream> {
    let has_own_error = !output::fails_with_ksef_api_error(output);
    let has_hook = options.get("classify").or(options.get("on_retry")).is_some();
    if !(has_own_error || has_hook || options.need_controls()) {
        return None;
    }
    let [error, retry] = ["error", "retry"].map(local);
    let informed = |verdict, probe| quote!(|#error| #private::inform(#verdict, #private::#probe(#error).failure()));
    let by_trait = about_output("classify", output, private);
    let classify = match given_hook(options, "classify", output, private) {
        Some(classify) => {
            informed(quote!(#private::Classifier::classify(&#classify, #error)), local("known"))
        }
        None if !has_own_error => by_trait,
        // A `Classify` written by hand may not mention the `KsefApiError` inside.
        None => informed(quote!(#by_trait(#error)), local("sources")),
    };
    let on_retry = match given_hook(options, "on_retry", output, private) {
        Some(on_retry) => {
            quote!(|#error, #retry| #private::Observer::on_retry(&mut #on_retry, #error, #retry))
        }
        None => quote!(#private::ignore),
    };
    Some(quote!(#classify, #on_retry))
}

/// Calls a function whose bounds the return type may fail. All such calls have one span, on that
/// type, so that the compiler reports them as one error.
fn about_output(function: &str, output: &Type, private: &TokenStream) -> TokenStream {
    let span = generated_at(output.span());
    let (private, function) = (relocated(private, span), Ident::new(function, span));
    quote_spanned!(span=> #private::#function::<#output>())
}
