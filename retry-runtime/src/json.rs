//! Reads the fields of a server's JSON, any of which may be missing, null or of another type.

use serde_json::Value;
use serde_json::error::Category;

/// Begins the text of an error of our own `Deserialize` types, which quotes nothing from the body.
pub(crate) const OWN_ERROR: &str = "unexpected answer:";

/// A string that is not blank, trimmed, or a number as a string.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim()).filter(|text| !text.is_empty()).map(str::to_owned),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// A whole number, written as `5`, `5.0` or `"5"`. One that is too large saturates.
#[expect(clippy::cast_possible_truncation, reason = "it has no fraction")]
pub(crate) fn integer(value: &Value) -> Option<i64> {
    let number: f64 = text(value)?.parse().ok()?;
    (number.fract() == 0.0).then_some(number as i64)
}

/// An error's code, which is a word or a number. `21165.0` is `21165`.
pub(crate) fn code(value: &Value) -> Option<String> {
    let code = text(value)?;
    Some(integer(value).filter(|_| code.contains('.')).map_or(code, |whole| whole.to_string()))
}

/// The items of a list; a lone value counts as a list of one.
pub(crate) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        lone => std::slice::from_ref(lone),
    }
}

pub(crate) fn texts(value: &Value) -> impl Iterator<Item = String> {
    items(value).iter().filter_map(text)
}

pub(crate) fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// Says what is wrong without `serde_json`'s own text, which quotes values from the body.
pub(crate) fn describe_error(error: &serde_json::Error) -> String {
    let own = error.to_string();
    let problem = match error.classify() {
        // These two messages quote nothing from the body, so they are safe to keep.
        Category::Data if own.starts_with("missing field `") => return own,
        Category::Data if own.starts_with(OWN_ERROR) => return own,
        Category::Data => "JSON does not fit the expected type",
        Category::Eof => "JSON ends too early",
        Category::Syntax | Category::Io => "not valid JSON",
    };
    format!("{problem} at line {} column {}", error.line(), error.column())
}
