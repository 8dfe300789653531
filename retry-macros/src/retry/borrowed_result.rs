//! Explains why a result cannot borrow from what the body changes through a `&mut` argument.
//!
//! The borrow checker refuses such a function anyway, since the returned borrow would last into the
//! next attempt. But its message speaks of closures that the user did not write.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Error, Expr, Ident, Item, Member, Result, Stmt};

use super::methods;
use super::options::peel;
use super::usage::is_compound_assignment;
use crate::tokens::{generated_at, relocated};

const MESSAGE: &str = "the result borrows from what the body changes through `&mut`, so the body cannot run a second time; return an owned value, or retry a function that only makes the change and borrow after calling it";

pub fn error(span: Span) -> Error {
    Error::new(span, MESSAGE)
}

/// Fails if the syntax shows that the result borrows a changed field. Otherwise gives statements
/// that make the compiler check the first method awaited on the argument.
pub fn check(name: &Ident, block: &mut Block, private: &TokenStream) -> Result<TokenStream> {
    let mut finder = Finder { name, changed: Vec::new(), called: Vec::new() };
    finder.visit_block_mut(block);
    let Some(Stmt::Expr(tail, None)) = block.stmts.last() else { return Ok(TokenStream::new()) };
    let Some(borrowed) = finder.borrowed_field(tail) else { return Ok(TokenStream::new()) };
    if let Some(changed) = finder.changed.iter().find(|changed| **changed == borrowed) {
        return Err(error(syn::spanned::Spanned::span(changed)));
    }
    // Method lookup reaches `Probe`'s method only if the real one does not take `&self`.
    let checks = finder.called.iter().take(1).map(|method| {
        let call = quote!((&*#name).#method());
        let fallback = quote! {
            trait Probe { fn #method(&self) -> (#private::Fallback, ()) { (#private::Fallback, ()) } }
            impl<T: ?Sized> Probe for &T {}
        };
        let span = generated_at(method.span());
        let private = relocated(private, span);
        quote_spanned!(span=> { #fallback #private::only_reads(#private::returned(|| #call).receiver()); })
    });
    Ok(checks.collect())
}

struct Finder<'a> {
    name: &'a Ident,
    /// The fields that the body certainly changes.
    changed: Vec<Member>,
    /// The methods without arguments that the body calls on the whole argument and awaits.
    called: Vec<Ident>,
}

impl Finder<'_> {
    /// The first field in `name.field.more`.
    fn field(&self, expr: &Expr) -> Option<Member> {
        let Expr::Field(field) = peel(expr) else { return None };
        if self.is_argument(&field.base) {
            Some(field.member.clone())
        } else {
            self.field(&field.base)
        }
    }

    fn is_argument(&self, expr: &Expr) -> bool {
        matches!(peel(expr), Expr::Path(path) if path.path.is_ident(self.name))
    }

    /// The field in `Ok(&name.field)`, `Ok(name.field.as_ref().unwrap())` and the like.
    fn borrowed_field(&self, expr: &Expr) -> Option<Member> {
        const LENDERS: &[&str] =
            &["as_ref", "as_deref", "as_str", "as_slice", "first", "last", "insert"];
        match peel(expr) {
            Expr::Call(call) if matches!(peel(&call.func), Expr::Path(it) if it.path.is_ident("Ok")) => {
                self.borrowed_field(call.args.first()?)
            }
            Expr::Reference(reference) => self.field(&reference.expr),
            Expr::MethodCall(call) if call.method == "unwrap" || call.method == "expect" => {
                self.borrowed_field(&call.receiver)
            }
            Expr::MethodCall(call)
                if methods::mutates(&call.method) || LENDERS.iter().any(|it| call.method == it) =>
            {
                self.field(&call.receiver)
            }
            _ => None,
        }
    }
}

impl VisitMut for Finder<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let changed = match &*expr {
            Expr::Assign(assign) => self.field(&assign.left),
            Expr::Binary(binary) if is_compound_assignment(&binary.op) => self.field(&binary.left),
            Expr::Reference(reference) if reference.mutability.is_some() => {
                self.field(&reference.expr)
            }
            Expr::MethodCall(call) if methods::mutates(&call.method) => self.field(&call.receiver),
            Expr::Await(awaited) => {
                if let Expr::MethodCall(call) = peel(&awaited.base)
                    && self.is_argument(&call.receiver)
                    && call.args.is_empty()
                    && call.turbofish.is_none()
                {
                    self.called.push(call.method.clone());
                }
                None
            }
            _ => None,
        };
        self.changed.extend(changed);
        visit_mut::visit_expr_mut(self, expr);
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}
