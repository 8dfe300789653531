//! Headers in which a server tells the operator something, whatever the status.

use http::HeaderMap;

use super::secrets::Secrets;
use crate::ksef::route::Route;
use crate::telemetry::{Name, events};

const WARNING: &str = "x-system-warning";
const DEPRECATION: &str = "deprecation";
const SUNSET: &str = "sunset";

#[inline]
pub(super) fn log(
    headers: &HeaderMap,
    name: Name,
    route: Option<&Route>,
    secrets: impl FnOnce() -> Secrets,
) {
    // One pass over a response's few headers costs less than hashing three names.
    if headers.keys().any(|name| matches!(name.as_str(), WARNING | DEPRECATION | SUNSET)) {
        log_each(headers, name, route, secrets());
    }
}

#[cold]
fn log_each(headers: &HeaderMap, name: Name, route: Option<&Route>, secrets: Secrets) {
    let masked = secrets.for_warnings();
    let values = |header| {
        headers.get_all(header).iter().map(|it| masked(&String::from_utf8_lossy(it.as_bytes())))
    };
    for warning in values(WARNING) {
        events::system_warning(&warning);
    }
    let (deprecation, sunset) = (values(DEPRECATION).next(), values(SUNSET).next());
    if deprecation.is_some() || sunset.is_some() {
        let route = route.map(|route| (route.method, route.template));
        events::deprecated(name, route, deprecation.as_deref(), sunset.as_deref());
    }
}
