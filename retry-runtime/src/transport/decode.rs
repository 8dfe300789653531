//! Reads an error response, in any of the forms that KSeF and the servers in front of it use.

use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderMap};
use serde_json::Value;
use serde_json::error::Category;

use super::retry_after::retry_after;
use crate::error::{ErrorKind, Facts, KsefApiError};
use crate::ksef::json::{items, text, texts};

/// A longer error body is not read, and the status alone decides.
pub(super) const LONGEST_ERROR_BODY: usize = 1 << 20;

impl KsefApiError {
    /// Decodes an error response. Whatever the body holds, the status alone is enough.
    ///
    /// It knows KSeF's three JSON forms, its firewall, and the `message` or `error` of other APIs.
    /// A body over 1 MiB is ignored.
    #[must_use]
    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let body = if body.len() <= LONGEST_ERROR_BODY { body } else { &[] };
        let json = serde_json::from_str(&String::from_utf8_lossy(without_bom(body)))
            .unwrap_or(Value::Null);

        let mut error = Self::http(status.as_u16(), status.canonical_reason().unwrap_or_default());
        let facts = error.facts_mut();
        facts.retry_after = retry_after(headers);
        read_explanations(&json, facts);

        let incident = text(&json["security"]["incidentId"]);
        let is_blocked = incident.is_some() || json["reasonCode"] == "security-service-blocked";
        let is_forbidden = status == StatusCode::FORBIDDEN;
        // The firewall adds its script to any page that it passes on, a gateway's 502 included.
        if (is_forbidden || status.is_success()) && is_firewall_page(headers, body) {
            facts.kind = ErrorKind::Firewall;
            "the firewall answered with a page of its own".clone_into(&mut facts.message);
        } else if is_forbidden && is_blocked {
            facts.kind = ErrorKind::Firewall;
        }
        facts.request_id = incident
            .or_else(|| text(&json["exception"]["serviceCode"]))
            .or_else(|| text(&json["traceId"]))
            .or_else(|| request_id(headers));
        error
    }
}

/// The first error gives the code and the message; all other text goes to the details.
fn read_explanations(json: &Value, facts: &mut Facts) {
    let exceptions = items(&json["exception"]["exceptionDetailList"]).iter();
    let errors = items(&json["errors"]).iter().chain(items(&json["error"]));
    let listed = exceptions
        .map(|entry| (&entry["exceptionCode"], &entry["exceptionDescription"], &entry["details"]))
        .chain(errors.map(|entry| {
            let descriptions = [&entry["description"], &entry["message"], &entry["detail"]];
            let description = descriptions.into_iter().find(|text| !text.is_null());
            (&entry["code"], description.unwrap_or(&Value::Null), &entry["details"])
        }));

    let mut message = None;
    for (code, description, details) in listed {
        let (code, description) = (text(code), text(description));
        if message.is_none() && facts.detail_code.is_none() {
            (facts.detail_code, message) = (code, description);
        } else {
            facts.details.extend(match (code, description) {
                (Some(code), Some(description)) => Some(format!("[{code}] {description}")),
                (code, description) => description.or(code),
            });
        }
        facts.details.extend(texts(details));
    }

    let status = &json["status"];
    let general = [
        &status["description"],
        &json["detail"],
        &json["message"],
        &json["error"],
        &json["errors"],
    ];
    let mut general = general.into_iter().flat_map(texts);
    if let Some(message) = message.or_else(|| general.next()).or_else(|| text(&json["title"])) {
        facts.message = message;
    }
    facts.details.extend(general.chain(texts(&status["details"])));
    if facts.detail_code.is_none() {
        facts.detail_code = text(&json["reasonCode"]);
    }
}

pub(super) fn request_id(headers: &HeaderMap) -> Option<String> {
    let id = String::from_utf8_lossy(headers.get("x-request-id")?.as_bytes());
    (!id.is_empty()).then(|| id.into_owned())
}

/// Whether this is HTML with the firewall's script. An invoice that mentions the script is not.
pub(super) fn is_firewall_page(headers: &HeaderMap, body: &[u8]) -> bool {
    let begins = |text: &[u8], prefix: &str| {
        text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    let page = without_bom(body).trim_ascii_start();
    let is_html = page.starts_with(b"<")
        && (begins(page, "<html")
            || begins(page, "<!doctype html")
            || headers
                .get(CONTENT_TYPE)
                .is_some_and(|value| begins(value.as_bytes(), "text/html")));
    is_html
        && String::from_utf8_lossy(&page[..page.len().min(LONGEST_ERROR_BODY)])
            .contains("/_Incapsula_Resource")
}

pub(super) fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// Says what is wrong without `serde_json`'s own text, which quotes values from the body.
pub(super) fn describe_json_error(error: &serde_json::Error) -> String {
    let own = error.to_string();
    let problem = match error.classify() {
        // This one names a field of the user's type, and nothing from the body.
        Category::Data if own.starts_with("missing field `") => return own,
        Category::Data => "JSON does not fit the expected type",
        Category::Eof => "JSON ends too early",
        Category::Syntax | Category::Io => "not valid JSON",
    };
    format!("{problem} at line {} column {}", error.line(), error.column())
}
