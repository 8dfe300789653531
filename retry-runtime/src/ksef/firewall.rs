//! The firewall in front of KSeF, which answers in its place.

use serde_json::Value;

use crate::error::{ErrorKind, Facts};
use crate::json::text;

const SCRIPT: &str = "/_Incapsula_Resource";

/// Whether an HTML page has the firewall's script. The firewall adds it to every page that it
/// passes on, a gateway's 502 included, so it proves a block only with a 2xx or a 403.
pub(crate) fn has_script(page: &[u8]) -> bool {
    String::from_utf8_lossy(page).contains(SCRIPT)
}

/// Marks an error as the firewall's, if its status and its JSON or `html` show that it is.
pub(crate) fn recognise(json: &Value, html: Option<&[u8]>, facts: &mut Facts) {
    let incident = text(&json["security"]["incidentId"]);
    let is_blocked = incident.is_some() || json["reasonCode"] == "security-service-blocked";
    if matches!(facts.status, Some(200..=299 | 403)) && html.is_some_and(has_script) {
        facts.kind = ErrorKind::Firewall;
        "the firewall answered with a page of its own".clone_into(&mut facts.message);
    } else if facts.status == Some(403) && is_blocked {
        facts.kind = ErrorKind::Firewall;
    }
    facts.request_id = incident.or(facts.request_id.take());
}
