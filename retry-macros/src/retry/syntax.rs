//! Small questions about expressions and patterns.

use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Pat, PatIdent};

/// The expression inside any parentheses, visible or added by `macro_rules!`.
pub fn peel(mut expr: &Expr) -> &Expr {
    loop {
        expr = match expr {
            Expr::Group(group) => &group.expr,
            Expr::Paren(paren) => &paren.expr,
            _ => return expr,
        }
    }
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
