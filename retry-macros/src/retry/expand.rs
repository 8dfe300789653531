//! Writes the loop around the body. It only takes the runtime's steps; no retry rule is here.
//!
//! The body becomes an `async` block, not a closure, which would break `&mut self` and `Send`.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    AngleBracketedGenericArguments, Expr, GenericArgument, Result, Signature, Stmt, Type,
    parse_quote,
};

use super::arguments::{self, Statements};
use super::function::{Body, Function, with_body};
use super::options::{Given, Kind, Options, peel};
use super::plan;
use super::receiver::RenameSelf;
use crate::tokens::{free_idents, generated_at, local, private_module};

pub fn wrap_body(function: &mut Function, mut options: Options) -> Result<()> {
    if function.sig.asyncness.is_none() {
        // `#[async_trait]` has moved `self`.
        let values = options.0.iter_mut().filter(|given| given.spec.kind == Kind::Value);
        values.for_each(|given| RenameSelf.visit_expr_mut(&mut given.value));
    }
    with_body(&mut function.sig, &mut function.block, |sig, mut body| {
        let retry_loop = retry_loop(&options, sig, &mut body);
        body.block.stmts = vec![Stmt::Expr(Expr::Verbatim(retry_loop), None)];
    })
}

fn retry_loop(options: &Options, sig: &mut Signature, body: &mut Body<'_>) -> TokenStream {
    let private = &private_module(options.krate());
    let [call, ending, result, wait, cancel] =
        ["call", "ending", "result", "wait", "cancel"].map(local);

    let held =
        ["cancel", "classify", "on_retry"].into_iter().filter_map(|name| options.value(name));
    let held: Vec<_> =
        held.filter(|value| !is_borrowing_closure(value)).flat_map(free_idents).collect();
    let Statements { before_loop, before_attempt, in_attempt } =
        arguments::prepare(sig, body, &held, private);

    let mut output = body.output.clone();
    EraseImplTrait.visit_type_mut(&mut output);
    // The first `return` fixes the block's type, so that coercions and type errors are the body's.
    let prelude = quote!(if false { return #private::never::<#output>(); } #in_attempt);
    let after_items =
        body.block.stmts.iter().take_while(|stmt| matches!(stmt, Stmt::Item(_))).count();
    body.block.stmts.insert(after_items, Stmt::Expr(Expr::Verbatim(prelude), None));
    let block = &body.block;

    let failing = with_known_value(&body.output);
    let plan = plan::expand(options, sig, private);
    let values = options.0.iter().filter(|given| given.spec.kind == Kind::Value);
    let evaluations = values.map(|given| evaluate(given, &failing, private));
    let hooks = hooks(options, &failing, private);

    let (start, attempt, extra, go_on) = if options.need_controls() {
        let cancel = match options.get("cancel") {
            Some(_) => quote!(#cancel.as_mut()),
            None => quote!(::core::future::pending::<()>()),
        };
        (
            quote!(#private::ControlledCall::start(#plan)),
            quote!(#call.attempt(#cancel, async #block)),
            about_output("convert", &failing, private),
            // The next attempt begins with the wait, where it can be cancelled.
            quote!(;),
        )
    } else {
        let idempotent = options
            .value("idempotent")
            .map_or_else(|| quote!(#private::Undeclared), |flag| quote!(#flag));
        (
            quote!(#private::PlainCall::start()),
            quote!(#private::PlainCall::attempt(#idempotent, async #block)),
            plan,
            quote!(.await;),
        )
    };
    let settle = quote_spanned!(generated_at(body.output.span())=> call.settle::<#output>(#ending, #extra, #hooks));
    // The inner block ends before the wait, so that no result or error is held across it.
    quote! {
        #before_loop
        let mut #call = #start;
        #(#evaluations)*
        loop {
            let #wait = {
                let #ending = { #before_attempt #attempt.await };
                match #settle {
                    ::core::ops::ControlFlow::Break(#result) => break #result,
                    ::core::ops::ControlFlow::Continue(#wait) => #wait,
                }
            };
            #wait #go_on
        }
    }
}

/// The statement that evaluates an option, once a call.
fn evaluate(
    Given { spec, value, .. }: &Given,
    output: &Type,
    private: &TokenStream,
) -> TokenStream {
    let span = generated_at(value.span());
    let (call, variable, method) = (local("call"), local(spec.name), Ident::new(spec.name, span));
    match spec.name {
        "classify" | "on_retry" if is_borrowing_closure(value) => TokenStream::new(),
        "classify" => quote!(let #variable = #private::classifier::<#output, _>(#value);),
        "on_retry" => quote!(let mut #variable = #private::observer::<#output, _>(#value);),
        "cancel" => quote! {
            let mut #variable = ::core::pin::pin!(#private::cancellation(#value));
        },
        _ => quote_spanned!(span=> { let value = &(#value); #call.#method(value); }),
    }
}

/// Making such a closure has no effect, so it is made only where it is called. It then borrows
/// nothing while the body runs, and both can use `&mut self`.
fn is_borrowing_closure(value: &Expr) -> bool {
    matches!(peel(value), Expr::Closure(closure) if closure.capture.is_none())
}

/// The `classify` and `on_retry` arguments of `settle`.
fn hooks(options: &Options, output: &Type, private: &TokenStream) -> TokenStream {
    let error = local("error");
    let hook = |name, borrow: TokenStream| {
        let (value, variable) = (options.value(name)?, local(name));
        Some(if is_borrowing_closure(value) { quote!(#value) } else { quote!(#borrow #variable) })
    };
    let classify = match hook("classify", quote!(&)) {
        Some(classify) => {
            quote!(|#error| #private::overrule(#error, #private::known(#error).failure(), #classify))
        }
        None => about_output("classify", output, private),
    };
    let on_retry = hook("on_retry", quote!(&mut)).unwrap_or_else(|| quote!(#private::ignore));
    quote!(#classify, #on_retry)
}

/// Calls a function whose bounds the return type may fail. All such calls have one span, on that
/// type, so that the compiler reports them as one error.
fn about_output(function: &str, output: &Type, private: &TokenStream) -> TokenStream {
    let span = generated_at(output.span());
    let relocate = |mut token: TokenTree| {
        token.set_span(token.span().located_at(span));
        token
    };
    let (private, function) =
        (private.clone().into_iter().map(relocate), Ident::new(function, span));
    quote_spanned!(span=> #(#private)*::#function::<#output>())
}

/// The return type for where only its error matters, and nothing could infer an `impl Trait` value.
fn with_known_value(output: &Type) -> Type {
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
    EraseImplTrait.visit_type_mut(&mut output);
    output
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
