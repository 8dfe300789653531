//! Reads the fields of KSeF's bodies, any of which may be missing, null or of another type.

use serde_json::Value;

/// A string that says something, or a number as a string.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim()).filter(|text| !text.is_empty()).map(str::to_owned),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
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
