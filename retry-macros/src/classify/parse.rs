//! Parses and checks `#[retry(...)]`.

use syn::{Attribute, Data, DeriveInput, Error, Fields, Path, Result, parse_quote};

pub struct Input<'a> {
    pub krate: Option<Path>,
    pub cases: Vec<Case<'a>>,
}

/// A variant, or the struct itself.
pub struct Case<'a> {
    pub path: Path,
    pub attrs: &'a [Attribute],
    pub fields: &'a Fields,
    /// What `#[retry(transient)]` or `#[retry(permanent)]` says.
    pub transient: Option<bool>,
}

#[derive(Default)]
struct Marks {
    krate: Option<Path>,
    transient: Option<bool>,
}

pub fn parse(input: &DeriveInput) -> Result<Input<'_>> {
    let Marks { krate, transient } = marks(&input.attrs, true)?;
    let cases: Vec<_> = match &input.data {
        Data::Struct(data) => vec![Case {
            path: parse_quote!(Self),
            attrs: &input.attrs,
            fields: &data.fields,
            transient,
        }],
        Data::Enum(data) => {
            let cases = data.variants.iter().map(|variant| {
                let name = &variant.ident;
                let transient = marks(&variant.attrs, false)?.transient.or(transient);
                Ok(Case {
                    path: parse_quote!(Self::#name),
                    attrs: &variant.attrs,
                    fields: &variant.fields,
                    transient,
                })
            });
            cases.collect::<Result<_>>()?
        }
        Data::Union(data) => {
            return Err(Error::new(
                data.union_token.span,
                "`Classify` can be derived for an enum or a struct, not a union",
            ));
        }
    };
    let mut on_fields = cases.iter().flat_map(|case| case.fields).flat_map(|field| &field.attrs);
    if let Some(attr) = on_fields.find(|attr| attr.path().is_ident("retry")) {
        return Err(Error::new_spanned(
            attr,
            "`#[retry]` does not go on a field; move it to the variant or the type",
        ));
    }
    Ok(Input { krate, cases })
}

fn marks(attrs: &[Attribute], is_on_type: bool) -> Result<Marks> {
    const EXPECTED: &str = "write `#[retry(transient)]` or `#[retry(permanent)]`";
    let mut marks = Marks::default();
    for attr in attrs.iter().filter(|attr| attr.path().is_ident("retry")) {
        if !attr.meta.require_list().is_ok_and(|list| !list.tokens.is_empty()) {
            return Err(Error::new_spanned(attr, EXPECTED));
        }
        attr.parse_nested_meta(|meta| {
            let transient = meta.path.is_ident("transient");
            if is_on_type && meta.path.is_ident("crate") {
                marks.krate = Some(meta.value()?.parse()?);
            } else if !transient && !meta.path.is_ident("permanent") {
                return Err(meta.error(format_args!("unknown option; {EXPECTED}")));
            } else if marks.transient.replace(transient).is_some() {
                return Err(meta.error("an error is either `transient` or `permanent`; keep one"));
            }
            Ok(())
        })?;
    }
    Ok(marks)
}
