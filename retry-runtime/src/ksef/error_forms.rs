//! Where KSeF's own error bodies differ from those of other APIs.

use serde_json::Value;

use crate::json::{items, text};

/// The code, description and details of each entry in the exception list.
pub(crate) fn exceptions(json: &Value) -> impl Iterator<Item = [&Value; 3]> {
    let entries = items(&json["exception"]["exceptionDetailList"]).iter();
    entries.map(|entry| ["exceptionCode", "exceptionDescription", "details"].map(|key| &entry[key]))
}

/// The description and details in the body of a 429.
pub(crate) fn status(json: &Value) -> [&Value; 2] {
    ["description", "details"].map(|key| &json["status"][key])
}

/// The code of a 401, 403 or 410, which have no list.
pub(crate) fn reason_code(json: &Value) -> Option<String> {
    text(&json["reasonCode"])
}

pub(crate) fn request_id(json: &Value) -> Option<String> {
    text(&json["exception"]["serviceCode"]).or_else(|| text(&json["traceId"]))
}
