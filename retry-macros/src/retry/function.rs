//! Parses the function, and finds the user's own body inside what other attributes have made of it.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, TokenStreamExt};
use syn::parse::{Parse, ParseStream, Parser};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, Error, Expr, Item, Local, Pat, Result, ReturnType, Signature, Stmt, Token,
    Type, Visibility,
};

use crate::tokens::flatten;

pub struct Function {
    attrs: Vec<Attribute>,
    vis: Visibility,
    pub sig: Signature,
    inner_attrs: Vec<Attribute>,
    pub block: Block,
}

/// The user's body, and what surrounds it.
pub struct Body<'a> {
    pub block: &'a mut Block,
    pub output: Type,
    /// The `let`s with which `#[async_trait]` takes over the arguments.
    pub rebindings: Vec<&'a mut Local>,
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let attrs = input.call(Attribute::parse_outer)?;
        let vis = input.parse()?;
        let sig: Signature = input.parse().map_err(|_| {
            Error::new(Span::call_site(), "`#[ksef_retry]` goes on an `async fn`; put it on each function that sends a request")
        })?;
        if input.peek(Token![;]) {
            let message =
                "`#[ksef_retry]` needs a body to retry; put it on the method in the `impl`";
            return Err(Error::new(sig.ident.span(), message));
        }
        let twice = attrs.iter().find(|attr| {
            attr.path().segments.last().is_some_and(|last| last.ident == "ksef_retry")
        });
        if let Some(twice) = twice {
            return Err(Error::new_spanned(
                twice,
                "`#[ksef_retry]` is given twice; put all options in one",
            ));
        }
        let content;
        let brace_token = syn::braced!(content in input);
        let inner_attrs = content.call(Attribute::parse_inner)?;
        let body: TokenStream = content.parse()?;
        // A body that syn cannot parse is passed on unchanged, for the compiler to accept or
        // explain.
        let stmts = Block::parse_within
            .parse2(body.clone())
            .unwrap_or_else(|_| vec![Stmt::Expr(Expr::Verbatim(body), None)]);
        Ok(Self { attrs, vis, sig, inner_attrs, block: Block { brace_token, stmts } })
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.append_all(&self.attrs);
        self.vis.to_tokens(tokens);
        self.sig.to_tokens(tokens);
        self.block.brace_token.surround(tokens, |tokens| {
            tokens.append_all(&self.inner_attrs);
            tokens.append_all(&self.block.stmts);
        });
    }
}

/// Calls `f` with the user's body.
pub fn with_body(
    sig: &mut Signature,
    block: &mut Block,
    f: impl FnOnce(&mut Signature, Body<'_>) -> Result<()>,
) -> Result<()> {
    let no_result = Error::new(
        sig.ident.span(),
        "`#[ksef_retry]` needs a function that returns a `Result`; add `-> Result<_, KsefApiError>`",
    );
    if sig.asyncness.is_none() {
        let is_async_trait =
            flatten(&sig.generics).iter().any(|token| token.to_string() == "async_trait");
        if !is_async_trait {
            let message = "`#[ksef_retry]` needs an async function, since it waits between attempts; write `async fn`";
            return Err(Error::new(sig.fn_token.span, message));
        }
        let found = find(block, is_async_trait_block, |block| {
            async_trait_body(block).map(|body| f(sig, body))
        });
        return found.flatten().unwrap_or(Err(no_result));
    }
    let ReturnType::Type(_, output) = sig.output.clone() else {
        return Err(no_result);
    };
    let wrap = |block: &mut Block| {
        f(sig, Body { block: innermost(block), output: *output, rebindings: Vec::new() })
    };
    if is_instrumented(block) {
        return find(block, has_fake_return, wrap).unwrap_or(Ok(()));
    }
    wrap(block)
}

/// `#[async_trait]` leaves `{ …; let arg = arg; …; let __ret: Output = { body }; __ret }`.
fn is_async_trait_block(block: &Block) -> bool {
    block.stmts.iter().any(|stmt| declares(stmt, "__ret"))
}

fn async_trait_body(block: &mut Block) -> Option<Body<'_>> {
    let locals = block.stmts.iter_mut().filter_map(|stmt| match stmt {
        Stmt::Local(local) => Some(local),
        _ => None,
    });
    let mut rebindings: Vec<_> = locals.collect();
    let ret = rebindings.pop()?;
    match (&ret.pat, &mut *ret.init.as_mut()?.expr) {
        (Pat::Type(typed), Expr::Block(body)) => {
            Some(Body { block: &mut body.block, output: (*typed.ty).clone(), rebindings })
        }
        _ => None,
    }
}

/// `#[tracing::instrument]` above us leaves the body in `async move { if false { … } { body } }`.
/// Retrying only the body keeps one span for the call, and does not count as moving each argument.
fn is_instrumented(block: &mut Block) -> bool {
    block.stmts.iter().any(|stmt| declares(stmt, "__tracing_instrument_future"))
        && find(block, has_fake_return, |_| ()).is_some()
}

fn has_fake_return(block: &Block) -> bool {
    let Some(Stmt::Expr(Expr::If(edge), _)) = block.stmts.first() else {
        return false;
    };
    edge.then_branch.stmts.iter().any(|stmt| declares(stmt, "__tracing_attr_fake_return"))
}

fn innermost(block: &mut Block) -> &mut Block {
    if !has_fake_return(block)
        || !matches!(block.stmts.last(), Some(Stmt::Expr(Expr::Block(_), None)))
    {
        return block;
    }
    match block.stmts.last_mut() {
        Some(Stmt::Expr(Expr::Block(body), _)) => &mut body.block,
        _ => unreachable!("checked above"),
    }
}

fn declares(stmt: &Stmt, name: &str) -> bool {
    let Stmt::Local(Local { pat, .. }) = stmt else {
        return false;
    };
    let pat = if let Pat::Type(typed) = pat { &*typed.pat } else { pat };
    matches!(pat, Pat::Ident(pat) if pat.ident == name)
}

/// Calls `f` with the first block that is `wanted`.
fn find<T>(
    block: &mut Block,
    wanted: fn(&Block) -> bool,
    f: impl FnOnce(&mut Block) -> T,
) -> Option<T> {
    struct Finder<F, T> {
        wanted: fn(&Block) -> bool,
        f: Option<F>,
        result: Option<T>,
    }

    impl<F: FnOnce(&mut Block) -> T, T> VisitMut for Finder<F, T> {
        fn visit_block_mut(&mut self, block: &mut Block) {
            match self.f.take_if(|_| (self.wanted)(block)) {
                Some(f) => self.result = Some(f(block)),
                None => visit_mut::visit_block_mut(self, block),
            }
        }

        fn visit_item_mut(&mut self, _: &mut Item) {}
    }

    let mut finder = Finder { wanted, f: Some(f), result: None };
    finder.visit_block_mut(block);
    finder.result
}
