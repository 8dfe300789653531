//! Turns a response into text, JSON or an error.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderMap};
use serde::Deserialize;
use serde_json::Value;

use super::retry_after::retry_after;
use crate::error::{Delivery, ErrorKind, Facts, KsefApiError, KsefResponse};
use crate::json::{self, items, text, texts, without_bom};
use crate::ksef::{error_forms, firewall};

/// A longer error body is not read, and the status alone decides.
pub(super) const LONGEST_ERROR_BODY: usize = 1 << 20;

impl KsefApiError {
    /// Decodes an error response. Whatever the body holds, the status alone is enough.
    ///
    /// It knows KSeF's three JSON forms, its firewall, the XML of its storage, OAuth's form, and the
    /// `code`, `message` or `error` of other APIs. A body over 1 MiB is ignored.
    #[must_use]
    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let body = if body.len() <= LONGEST_ERROR_BODY { body } else { &[] };
        let json = serde_json::from_str(&String::from_utf8_lossy(without_bom(body)))
            .unwrap_or(Value::Null);

        let mut error = Self::http(status.as_u16(), status.canonical_reason().unwrap_or_default());
        let facts = error.facts_mut();
        facts.retry_after = retry_after(status, headers);
        facts.request_id = error_forms::request_id(&json).or_else(|| request_id(headers));
        read_explanations(&json, facts);
        read_storage_error(headers, body, facts);
        firewall::recognise(&json, html(headers, body), facts);

        let (headers, body) = (headers.clone(), Bytes::copy_from_slice(body));
        facts.response = Some(Arc::new(KsefResponse { status, headers, body, wrote: false }));
        error
    }
}

impl KsefResponse {
    /// The body as text, byte for byte, so that an invoice keeps its hash.
    ///
    /// # Errors
    ///
    /// `InvalidResponse` if it is not UTF-8.
    pub fn text(&self) -> Result<String, KsefApiError> {
        match str::from_utf8(&self.body) {
            Ok(text) => Ok(text.to_owned()),
            Err(error) => Err(self.invalid(format!("the body is not UTF-8: {error}"))),
        }
    }

    /// The body as JSON.
    ///
    /// # Errors
    ///
    /// `InvalidResponse` if it is not JSON or does not fit `T`. The error says where, and quotes
    /// nothing from the body.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, KsefApiError> {
        serde_json::from_slice(without_bom(&self.body)).map_err(|error| {
            self.invalid(match html(&self.headers, &self.body) {
                Some(_) => "the body is an HTML page, not JSON".to_owned(),
                None => json::describe_error(&error),
            })
        })
    }

    fn invalid(&self, message: String) -> KsefApiError {
        let mut error = KsefApiError::new(ErrorKind::InvalidResponse, Delivery::Unrelated, message);
        let facts = error.facts_mut();
        facts.status = Some(self.status.as_u16());
        facts.request_id = request_id(&self.headers);
        facts.response = Some(Arc::new(self.clone()));
        if self.wrote { error.of_write() } else { error }
    }
}

/// The first error gives the code and the message; all other text goes to the details.
fn read_explanations(json: &Value, facts: &mut Facts) {
    let errors = items(&json["errors"]).iter().chain(items(&json["error"])).map(|entry| {
        let descriptions = [&entry["description"], &entry["message"], &entry["detail"]];
        let description = descriptions.into_iter().find(|text| !text.is_null());
        [&entry["code"], description.unwrap_or(&Value::Null), &entry["details"]]
    });

    let oauth = json.get("error_description").filter(|_| json["error"].is_string());
    let oauth = oauth.map(|description| [&json["error"], description, &Value::Null]);

    let mut message = None;
    for [code, description, details] in error_forms::exceptions(json).chain(errors).chain(oauth) {
        let (code, description) = (json::code(code), text(description));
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

    let [description, details] = error_forms::status(json);
    let general =
        ["detail", "message", "error_description", "error", "errors"].map(|key| &json[key]);
    let general = [description].into_iter().chain(general).flat_map(texts);
    let said = [message.clone(), facts.detail_code.clone()];
    let mut general = general.filter(|text| !said.iter().flatten().any(|said| said == text));
    if let Some(message) = message.or_else(|| general.next()).or_else(|| text(&json["title"])) {
        facts.message = message;
    }
    facts.details.extend(general.chain(texts(details)).chain(field_errors(&json["errors"])));
    if facts.detail_code.is_none() {
        // Many APIs only repeat the HTTP status there.
        let is_status = json::integer(&json["code"]) == facts.status.map(i64::from);
        let code = json::code(&json["code"]).filter(|_| !is_status);
        facts.detail_code = error_forms::reason_code(json).or(code);
    }
}

/// A map from each field to a list of its faults, as ASP.NET, Rails and Laravel write it.
fn field_errors(errors: &Value) -> impl Iterator<Item = String> {
    let fields = errors.as_object().into_iter().flatten();
    let lists = fields.filter(|&(field, faults)| faults.is_array() && field != "details");
    lists.flat_map(|(field, faults)| texts(faults).map(move |fault| format!("{field}: {fault}")))
}

/// The form of Azure's storage, to which the parts of a batch are uploaded.
fn read_storage_error(headers: &HeaderMap, body: &[u8], facts: &mut Facts) {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Error {
        code: Option<String>,
        message: Option<String>,
    }
    let xml = String::from_utf8_lossy(without_bom(body));
    let Error { code, message } = quick_xml::de::from_str(&xml).unwrap_or_default();
    // The other lines repeat the request's id and time.
    if let Some(first) = message.iter().flat_map(|it| it.trim().lines()).next() {
        first.trim().clone_into(&mut facts.message);
    }
    let code = code.map(|code| code.trim().to_owned()).filter(|code| !code.is_empty());
    facts.detail_code =
        facts.detail_code.take().or(code).or_else(|| header(headers, "x-ms-error-code"));
}

fn request_id(headers: &HeaderMap) -> Option<String> {
    header(headers, "x-request-id").or_else(|| header(headers, "x-ms-request-id"))
}

fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    let value = String::from_utf8_lossy(headers.get(name)?.as_bytes());
    (!value.is_empty()).then(|| value.into_owned())
}

/// The first MiB of the body, if it is an HTML page. An invoice that mentions HTML is not.
pub(super) fn html<'a>(headers: &HeaderMap, body: &'a [u8]) -> Option<&'a [u8]> {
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
    is_html.then(|| &page[..page.len().min(LONGEST_ERROR_BODY)])
}
