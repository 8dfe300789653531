//! Sorts the uses of each argument by syntax alone, since a macro sees no types.

use proc_macro2::{Span, TokenStream};
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Block, Expr, Ident, Item, Macro, Pat, PatIdent, Stmt, UnOp};

/// What one place in the body does with an argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Borrow,
    /// Calls it or a method of it, or takes or changes a part of it.
    Reach,
    /// Matches on it, assigns to it or hands it to an unknown macro.
    Inspect,
    Move,
}

#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Usage {
    pub is_used: bool,
    pub may_move: bool,
    /// Where it is first moved for certain.
    pub moved_at: Option<Span>,
    pub is_inspected: bool,
    pub is_in_move_closure: bool,
}

pub struct Scan {
    pub(super) tracked: Vec<(Ident, Usage)>,
    /// Locals in scope, which hide arguments of the same name.
    locals: Vec<Ident>,
    is_in_move: bool,
}

/// How the code that `visit` walks uses each of `names`.
pub fn of(names: impl Iterator<Item = Ident>, visit: impl FnOnce(&mut Scan)) -> Vec<Usage> {
    let tracked = names.map(|name| (name, Usage::default())).collect();
    let mut scan = Scan { tracked, locals: Vec::new(), is_in_move: false };
    visit(&mut scan);
    scan.tracked.into_iter().map(|(_, usage)| usage).collect()
}

/// The variables that a pattern binds.
pub fn bindings(pat: &mut Pat, each: impl FnMut(&mut PatIdent)) {
    struct Bindings<F>(F);

    impl<F: FnMut(&mut PatIdent)> VisitMut for Bindings<F> {
        fn visit_pat_ident_mut(&mut self, pat: &mut PatIdent) {
            self.0(pat);
            visit_mut::visit_pat_ident_mut(self, pat);
        }

        fn visit_expr_mut(&mut self, _: &mut Expr) {}
    }

    Bindings(each).visit_pat_mut(pat);
}

impl Scan {
    pub(super) fn note(&mut self, name: &Ident, access: Access) {
        if self.locals.contains(name) {
            return;
        }
        for (_, usage) in self.tracked.iter_mut().filter(|(tracked, _)| tracked == name) {
            usage.is_used = true;
            usage.may_move |= self.is_in_move || access != Access::Borrow;
            usage.is_inspected |= access == Access::Inspect;
            usage.is_in_move_closure |= self.is_in_move;
            if access == Access::Move {
                usage.moved_at.get_or_insert(name.span());
            }
        }
    }

    /// Visits an expression that may name an argument or a part of one.
    pub fn place(&mut self, expr: &mut Expr, access: Access) {
        let unless_borrowed = |otherwise| if access == Access::Borrow { access } else { otherwise };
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

    fn operation(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Reference(reference) if reference.mutability.is_none() => {
                self.place(&mut reference.expr, Access::Borrow);
            }
            Expr::Reference(reference) => self.place(&mut reference.expr, Access::Inspect),
            Expr::MethodCall(call) => {
                self.place(
                    &mut call.receiver,
                    if call.method == "into" { Access::Move } else { Access::Reach },
                );
                call.args.iter_mut().for_each(|arg| self.visit_expr_mut(arg));
            }
            Expr::Call(call) => {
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
        bindings(pat, |binding| self.locals.push(binding.ident.clone()));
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
        B::AddAssign(_)
        | B::SubAssign(_)
        | B::MulAssign(_)
        | B::DivAssign(_)
        | B::RemAssign(_)
        | B::BitAndAssign(_)
        | B::BitOrAssign(_)
        | B::BitXorAssign(_)
        | B::ShlAssign(_)
        | B::ShrAssign(_) => (Access::Inspect, Access::Move),
        _ => (Access::Move, Access::Move),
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
        self.bind(&mut local.pat);
    }

    /// Of nested items, only a macro can see the arguments.
    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Macro(item) = item {
            self.visit_macro_mut(&mut item.mac);
        }
    }

    fn visit_macro_mut(&mut self, mac: &mut Macro) {
        self.invocation(mac);
    }

    fn visit_token_stream_mut(&mut self, tokens: &mut TokenStream) {
        self.tokens(tokens.clone(), false);
    }

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}
