//! Renames `self`, which cannot be shadowed, so that it can be treated like any other argument.

use proc_macro2::{Delimiter, Group, Ident, Literal, Spacing, Span, TokenStream, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Item, Macro};

use super::macros::{formats, name_of};
use crate::tokens::{captures_of, is_member, is_punct};

/// The new name of `self`, the same that `#[async_trait]` uses. Pass the span of `self`, to keep
/// its hygiene.
pub fn renamed(span: Span) -> Ident {
    Ident::new("__self", span)
}

pub struct RenameSelf;

impl VisitMut for RenameSelf {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Path(path) if path.path.is_ident("self") => {
                let ident = &mut path.path.segments[0].ident;
                *ident = renamed(ident.span());
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    /// A nested item has a `self` of its own, unless it is a macro.
    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Macro(item) = item {
            self.visit_macro_mut(&mut item.mac);
        }
    }

    fn visit_macro_mut(&mut self, mac: &mut Macro) {
        mac.tokens = rename_in(mac.tokens.clone(), formats(&name_of(mac)));
    }

    fn visit_token_stream_mut(&mut self, tokens: &mut TokenStream) {
        *tokens = rename_in(tokens.clone(), false);
    }

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}

fn rename_in(tokens: TokenStream, has_format_string: bool) -> TokenStream {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut is_in_method = false;
    let rename = |(at, token): (usize, &TokenTree)| match token {
        TokenTree::Ident(ident) if ident == "self" && is_variable(&tokens[at + 1..]) => {
            renamed(ident.span()).into()
        }
        TokenTree::Ident(ident) if ident == "fn" => {
            is_in_method = matches!(tokens.get(at + 1), Some(TokenTree::Ident(_)));
            token.clone()
        }
        TokenTree::Group(group) if is_in_method => {
            is_in_method = group.delimiter() != Delimiter::Brace;
            token.clone()
        }
        // The list of a `use path::{self}`.
        TokenTree::Group(_) if is_member(&tokens[..at]) => token.clone(),
        TokenTree::Group(group) => {
            let is_format = matches!(&tokens[..at], [.., name, bang] if is_punct(Some(bang), "!") && formats(&name.to_string()));
            let mut renamed = Group::new(group.delimiter(), rename_in(group.stream(), is_format));
            renamed.set_span(group.span());
            renamed.into()
        }
        TokenTree::Literal(literal) if has_format_string => rename_captures(literal).into(),
        _ => token.clone(),
    };
    tokens.iter().enumerate().map(rename).collect()
}

/// Whether a `self` before these tokens is the variable: not the start of `self::path`, nor the
/// field's name in tracing's `self = ?self`.
fn is_variable(after: &[TokenTree]) -> bool {
    let is_label = matches!(after, [TokenTree::Punct(next), rest @ ..]
        if next.as_char() == '=' && (next.spacing() == Spacing::Alone || !is_punct(rest.first(), "=>")));
    !is_label && !is_punct(after.first(), ":")
}

fn rename_captures(literal: &Literal) -> Literal {
    let mut text = literal.to_string();
    let captures = captures_of("self", &text);
    if captures.is_empty() {
        return literal.clone();
    }
    for at in captures.into_iter().rev() {
        text.insert_str(at, "__");
    }
    let mut renamed = text.parse().unwrap_or_else(|_| literal.clone());
    Literal::set_span(&mut renamed, literal.span());
    renamed
}
