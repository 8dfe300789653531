//! Sorts the uses of each argument by syntax alone, since a macro sees no types.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Block, Expr, ExprMethodCall, Ident, Item, Macro, Pat, Stmt, UnOp};

use super::methods::{self, Receiver};
use super::syntax::{bindings, peel};
use crate::tokens::{generated_at, relocated};

/// What one place in the body does with an argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Borrow,
    Push,
    /// Calls the argument or one of its methods, or takes or changes a part of it.
    Reach,
    /// Matches on the argument, assigns to it or hands it to an unknown macro.
    Inspect,
    Move,
}

#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Usage {
    pub is_used: bool,
    pub may_move: bool,
    /// Where it is first moved for certain.
    pub moved_at: Option<Span>,
    pub is_inspected: bool,
    pub is_in_move_closure: bool,
    /// Some use would change it if it were `mut`.
    pub may_change: bool,
    /// Some use may hand it bytes as to a writer. A borrow cannot, nor can a `push` onto a `Vec<u8>`.
    pub may_be_written: bool,
    /// A field of it is moved or copied out. This alone does not count as `may_move`.
    pub moves_field: bool,
    /// Calls of methods that borrow by convention, on the argument or a field of it. These do not
    /// count as `may_move` either.
    pub presumed_borrows: Vec<(TokenStream, Ident)>,
    /// Where something in it is first emptied.
    pub emptied_at: Option<Span>,
}

impl Usage {
    pub fn may_be_consumed(&self) -> bool {
        self.may_move || self.moves_field || !self.presumed_borrows.is_empty()
    }
}

pub struct Scan {
    pub(super) tracked: Vec<(Ident, Usage)>,
    /// Locals in scope, which hide arguments of the same name.
    locals: Vec<Local>,
    is_in_move: bool,
    /// The input of a macro is scanned as a copy, so nothing in it can be rewritten.
    is_in_macro: bool,
    /// The runtime's module, if moves of fields are to be turned into copies.
    copies_fields_with: Option<TokenStream>,
}

struct Local {
    name: Ident,
    /// The argument into which it is a `&mut`.
    points_into: Option<Ident>,
}

/// How the code that `visit` walks uses each of `names`.
pub fn of(names: impl Iterator<Item = Ident>, visit: impl FnOnce(&mut Scan)) -> Vec<Usage> {
    let tracked = names.map(|name| (name, Usage::default())).collect();
    let mut scan = Scan {
        tracked,
        locals: Vec::new(),
        is_in_move: false,
        is_in_macro: false,
        copies_fields_with: None,
    };
    visit(&mut scan);
    // Arguments under different `#[cfg]`s can have one name, and so the same uses.
    let first_named = |name| scan.tracked.iter().find(|(other, _)| other == name);
    scan.tracked.iter().filter_map(|(name, _)| Some(first_named(name)?.1.clone())).collect()
}

/// Makes the body copy each field that it would move out of this argument.
pub fn copy_moved_fields(name: &Ident, block: &mut Block, private: &TokenStream) {
    of([name.clone()].into_iter(), |scan| {
        scan.copies_fields_with = Some(private.clone());
        scan.visit_block_mut(block);
    });
}

impl Scan {
    /// The record of the argument that `name` stands for here, if it stands for one.
    fn usage(&mut self, name: &Ident) -> Option<&mut Usage> {
        let is_hidden = self.locals.iter().any(|local| local.name == *name);
        let (_, usage) =
            self.tracked.iter_mut().find(|(tracked, _)| !is_hidden && tracked == name)?;
        usage.is_used = true;
        Some(usage)
    }

    pub(super) fn note(&mut self, name: &Ident, access: Access) {
        let is_in_move = self.is_in_move;
        let Some(usage) = self.usage(name) else { return };
        usage.may_move |= is_in_move || access != Access::Borrow;
        usage.may_change |= matches!(access, Access::Push | Access::Reach | Access::Inspect);
        usage.may_be_written |= !matches!(access, Access::Borrow | Access::Push);
        usage.is_inspected |= access == Access::Inspect;
        usage.is_in_move_closure |= is_in_move;
        if access == Access::Move {
            usage.moved_at.get_or_insert(name.span());
        }
    }

    /// Notes a call of `method` on `place`, which is `name` or a field of it.
    pub(super) fn note_method(
        &mut self,
        name: &Ident,
        place: TokenStream,
        method: &Ident,
        has_arguments: bool,
    ) {
        match methods::receiver(method, has_arguments) {
            Receiver::Borrowed => self.note(name, Access::Borrow),
            Receiver::PresumablyBorrowed if !self.is_in_move => {
                if let Some(usage) = self.usage(name) {
                    usage.may_change = true;
                    usage.presumed_borrows.push((place, method.clone()));
                }
            }
            _ if method == "push" => self.note(name, Access::Push),
            _ => self.note(name, Access::Reach),
        }
    }

    /// The argument into which a `&mut` expression or a place points.
    fn behind(&self, expr: &Expr) -> Option<Ident> {
        match peel(expr) {
            Expr::Path(path) => {
                let name = path.path.get_ident()?;
                let local = self.locals.iter().rfind(|local| local.name == *name);
                local.map_or_else(|| Some(name.clone()), |local| local.points_into.clone())
            }
            Expr::Field(field) => self.behind(&field.base),
            Expr::Index(index) => self.behind(&index.expr),
            Expr::Unary(unary) => self.behind(&unary.expr),
            Expr::Reference(reference) => self.behind(&reference.expr),
            Expr::MethodCall(call) if methods::keeps_mut(&call.method) => {
                self.behind(&call.receiver)
            }
            _ => None,
        }
    }

    fn note_emptied(&mut self, place: &Expr, span: Span) {
        let name = self.behind(place);
        for (_, usage) in
            self.tracked.iter_mut().filter(|(tracked, _)| Some(tracked) == name.as_ref())
        {
            usage.emptied_at.get_or_insert(span);
        }
    }

    /// Visits an expression that may name an argument or a part of one.
    pub fn place(&mut self, expr: &mut Expr, access: Access) {
        let unless_borrowed = |otherwise| if access == Access::Borrow { access } else { otherwise };
        if access == Access::Move && matches!(expr, Expr::Field(_)) && self.move_field(expr) {
            return;
        }
        match expr {
            Expr::Path(path) => {
                if let Some(name) = path.path.get_ident().filter(|_| path.qself.is_none()) {
                    self.note(name, access);
                }
            }
            Expr::Paren(paren) => self.place(&mut paren.expr, access),
            Expr::Group(group) => self.place(&mut group.expr, access),
            Expr::Field(field) => self.place(&mut field.base, unless_borrowed(Access::Reach)),
            Expr::Index(index) => {
                // Nothing can be moved out through an index.
                let access = if access == Access::Move {
                    Access::Borrow
                } else {
                    unless_borrowed(Access::Reach)
                };
                self.place(&mut index.expr, access);
                self.visit_expr_mut(&mut index.index);
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
                self.place(&mut unary.expr, unless_borrowed(Access::Reach));
            }
            _ => self.operation(expr),
        }
    }

    /// Whether `expr` is a field of an argument, in a place where it could be copied instead.
    fn move_field(&mut self, expr: &mut Expr) -> bool {
        let name = root_of_fields(expr).filter(|_| !self.is_in_move && !self.is_in_macro).cloned();
        let Some(usage) = name.and_then(|name| self.usage(&name)) else { return false };
        usage.moves_field = true;
        if let Some(private) = &self.copies_fields_with {
            let span = generated_at(expr.span());
            let private = relocated(private, span);
            let copy = quote_spanned!(span=> #private::moved(&#expr, #private::probe(&#expr).way()).field(&#expr));
            *expr = Expr::Verbatim(copy);
        }
        true
    }

    fn method_call(&mut self, call: &mut ExprMethodCall) {
        let has_arguments = !call.args.is_empty() || call.turbofish.is_some();
        match (methods::receiver(&call.method, has_arguments), root_of_fields(&call.receiver)) {
            (Receiver::Moved, _) => self.place(&mut call.receiver, Access::Move),
            (_, Some(name)) => {
                self.note_method(
                    name,
                    call.receiver.to_token_stream(),
                    &call.method,
                    has_arguments,
                );
            }
            (_, None) => self.place(&mut call.receiver, Access::Reach),
        }
        call.args.iter_mut().for_each(|arg| self.visit_expr_mut(arg));
    }

    fn operation(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Reference(reference) if reference.mutability.is_none() => {
                self.place(&mut reference.expr, Access::Borrow);
            }
            Expr::Reference(reference) => self.place(&mut reference.expr, Access::Inspect),
            Expr::MethodCall(call) => {
                if call.method == "drain" {
                    self.note_emptied(&call.receiver, call.method.span());
                }
                self.method_call(call);
            }
            // An awaited `drain` is a connection's or a queue's, not a collection's.
            Expr::Await(awaited) => match &mut *awaited.base {
                Expr::MethodCall(call) => self.method_call(call),
                base => self.visit_expr_mut(base),
            },
            Expr::Call(call) => {
                if let Some(place) = methods::emptied_by(call) {
                    self.note_emptied(place, call.func.span());
                }
                self.place(&mut call.func, Access::Reach);
                call.args.iter_mut().for_each(|arg| self.visit_expr_mut(arg));
            }
            Expr::Assign(assign) => {
                self.place(&mut assign.left, Access::Inspect);
                self.visit_expr_mut(&mut assign.right);
            }
            Expr::Binary(binary) => {
                let (left, right) = operands(&binary.op);
                self.place(&mut binary.left, left);
                self.place(&mut binary.right, right);
            }
            Expr::Let(test) => {
                self.place(&mut test.expr, Access::Inspect);
                self.bind(&mut test.pat);
            }
            Expr::Match(choice) => {
                self.place(&mut choice.expr, Access::Inspect);
                for arm in &mut choice.arms {
                    self.scoped(false, |scan| {
                        scan.bind(&mut arm.pat);
                        scan.visit_expr_mut(&mut arm.body);
                    });
                }
            }
            Expr::If(choice) => {
                self.scoped(false, |scan| {
                    scan.visit_expr_mut(&mut choice.cond);
                    scan.visit_block_mut(&mut choice.then_branch);
                });
                if let Some((_, otherwise)) = &mut choice.else_branch {
                    self.visit_expr_mut(otherwise);
                }
            }
            Expr::While(repeat) => {
                self.scoped(false, |scan| visit_mut::visit_expr_while_mut(scan, repeat));
            }
            Expr::ForLoop(repeat) => {
                self.visit_expr_mut(&mut repeat.expr);
                self.scoped(false, |scan| {
                    scan.bind(&mut repeat.pat);
                    scan.visit_block_mut(&mut repeat.body);
                });
            }
            Expr::Closure(closure) => self.scoped(closure.capture.is_some(), |scan| {
                closure.inputs.iter_mut().for_each(|input| scan.bind(input));
                scan.visit_expr_mut(&mut closure.body);
            }),
            Expr::Async(block) => {
                self.scoped(block.capture.is_some(), |scan| scan.visit_block_mut(&mut block.block));
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn bind(&mut self, pat: &mut Pat) {
        bindings(pat, |binding| {
            self.locals.push(Local { name: binding.ident.clone(), points_into: None });
        });
        if let Pat::Guard(guarded) = pat {
            self.visit_expr_mut(&mut guarded.guard);
        }
    }

    pub(super) fn scoped(&mut self, is_move: bool, f: impl FnOnce(&mut Self)) {
        let outer = (self.locals.len(), self.is_in_move);
        self.is_in_move |= is_move;
        f(self);
        self.locals.truncate(outer.0);
        self.is_in_move = outer.1;
    }
}

fn operands(op: &BinOp) -> (Access, Access) {
    use BinOp as B;
    match op {
        B::Eq(_) | B::Ne(_) | B::Lt(_) | B::Le(_) | B::Gt(_) | B::Ge(_) => {
            (Access::Borrow, Access::Borrow)
        }
        _ if is_compound_assignment(op) => (Access::Inspect, Access::Move),
        _ => (Access::Move, Access::Move),
    }
}

fn is_compound_assignment(op: &BinOp) -> bool {
    let text = op.to_token_stream().to_string();
    text.ends_with('=') && !matches!(&*text, "==" | "!=" | "<=" | ">=")
}

/// The variable in `name` or `name.field.more`.
fn root_of_fields(expr: &Expr) -> Option<&Ident> {
    match peel(expr) {
        Expr::Path(path) => path.path.get_ident().filter(|_| path.qself.is_none()),
        Expr::Field(field) => root_of_fields(&field.base),
        _ => None,
    }
}

impl VisitMut for Scan {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        self.place(expr, Access::Move);
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        self.scoped(false, |scan| visit_mut::visit_block_mut(scan, block));
    }

    fn visit_stmt_mut(&mut self, stmt: &mut Stmt) {
        let Stmt::Local(local) = stmt else {
            return visit_mut::visit_stmt_mut(self, stmt);
        };
        if let Some(init) = &mut local.init {
            let pat = if let Pat::Type(typed) = &local.pat { &*typed.pat } else { &local.pat };
            // A pattern that takes a value apart may leave it where it is.
            let access = match pat {
                Pat::Ident(binding) if binding.by_ref.is_none() => Access::Move,
                Pat::Wild(_) => Access::Borrow,
                _ => Access::Inspect,
            };
            self.place(&mut init.expr, access);
            if let Some((_, otherwise)) = &mut init.diverge {
                self.visit_expr_mut(otherwise);
            }
        }
        // As in `let pending = &mut self.pending` or `let this = self`.
        let alias = local.init.as_ref().map(|init| peel(&init.expr)).filter(|init| {
            matches!(init, Expr::Path(_))
                || matches!(init, Expr::Reference(it) if it.mutability.is_some())
        });
        let (points_into, first) = (alias.and_then(|alias| self.behind(alias)), self.locals.len());
        self.bind(&mut local.pat);
        self.locals[first..]
            .iter_mut()
            .for_each(|local| local.points_into.clone_from(&points_into));
    }

    /// Of nested items, only a macro can see the arguments.
    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Macro(item) = item {
            self.visit_macro_mut(&mut item.mac);
        }
    }

    fn visit_macro_mut(&mut self, mac: &mut Macro) {
        let was_in_macro = std::mem::replace(&mut self.is_in_macro, true);
        self.invocation(mac);
        self.is_in_macro = was_in_macro;
    }

    fn visit_token_stream_mut(&mut self, tokens: &mut TokenStream) {
        self.tokens(tokens.clone(), false);
    }

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}
