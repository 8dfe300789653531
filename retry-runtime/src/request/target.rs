//! What a request is: whether it may be repeated, and which limiters count it.

use http::{HeaderName, Method};

use super::transport::Head;
use crate::ksef::route::{self, Route};
use crate::limiter::Counter;

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

#[derive(Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub(crate) struct Target {
    /// Only for a request that is known to be for KSeF.
    pub(crate) route: Option<&'static Route>,
    pub(super) safety: Safety,
    /// It is a write with an `Idempotency-Key`.
    pub(super) has_key: bool,
    /// The caller or the adapter has said that it is safe to repeat.
    is_vouched_for: bool,
    /// Whether a 2xx may be a page of KSeF's firewall.
    pub(crate) may_meet_firewall: bool,
    /// The method expects a body and there is none. Some gateways answer 411 to that unless it has
    /// `Content-Length: 0`.
    pub(super) lacks_length: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Safety {
    /// The request changes no business data.
    Read,
    /// The request changes something, but doing that twice does no harm.
    RepeatableWrite,
    Write,
}

impl Target {
    /// `ksef_path` is the rest of the path, if it is under the base URL of an adapter for KSeF.
    pub(crate) fn of(head: &Head<'_>, ksef_path: Option<&str>) -> Self {
        let (method, address) = (head.method, &head.address);
        let route = match ksef_path {
            Some(path) => Route::find(method.as_str(), path),
            None => Route::find_on(address.host, method.as_str(), address.path),
        };
        let is_read = matches!(*method, Method::GET | Method::HEAD | Method::OPTIONS)
            || route.is_some_and(|route| !route.is_write);
        let safety = if is_read {
            Safety::Read
        } else if is_blob_upload(head) {
            Safety::RepeatableWrite
        } else {
            Safety::Write
        };
        let lacks_length = head.body_len == Some(0)
            && matches!(*method, Method::POST | Method::PUT | Method::PATCH);
        Self {
            route,
            safety,
            has_key: !is_read && head.headers.contains_key(&IDEMPOTENCY_KEY),
            is_vouched_for: false,
            may_meet_firewall: true,
            lacks_length,
        }
    }

    /// Applies what the caller says of this one request.
    pub(crate) fn declare(&mut self, idempotent: bool) {
        self.safety = match (self.safety, idempotent) {
            (_, false) => Safety::Write,
            (Safety::Read, true) => Safety::Read,
            (_, true) => Safety::RepeatableWrite,
        };
        self.is_vouched_for = self.safety == Safety::RepeatableWrite;
    }

    /// Whether the body around it must not run again once it has gone. A new run would make a new
    /// key, so that holds for a request with a key even if the request itself may go again.
    pub(crate) fn is_write(&self) -> bool {
        self.safety == Safety::Write || self.has_key
    }

    pub(super) fn may_have_key(&self) -> bool {
        self.has_key || self.is_vouched_for
    }

    pub(super) fn is_redeem(&self) -> bool {
        self.route.is_some_and(Route::is_redeem)
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.route.is_some_and(Route::is_anonymous)
    }
}

/// Azure's Put Blob, with which a batch part is uploaded. It replaces the whole blob, unless a
/// `comp` parameter makes it another operation or a condition makes a repeat fail.
fn is_blob_upload(head: &Head<'_>) -> bool {
    let has_comp = || {
        let mut names = head.address.query.split('&').filter_map(|pair| pair.split('=').next());
        names.any(|name| name.eq_ignore_ascii_case("comp"))
    };
    let is_condition = |name: &str| name.starts_with("if-") || name.starts_with("x-ms-if-");
    head.method == Method::PUT
        && head
            .headers
            .get("x-ms-blob-type")
            .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"BlockBlob"))
        && !has_comp()
        && !head.headers.keys().any(|name| is_condition(name.as_str()))
}

/// Whether a counter of KSeF's takes this request. The route is matched on any host: such a limiter
/// shows that the call is for KSeF, perhaps through a gateway.
pub(super) fn is_counted_by(counter: Counter, Head { method, address, .. }: &Head<'_>) -> bool {
    match Route::find(method.as_str(), address.path) {
        Some(route) => route.is_counted_by(counter),
        None => {
            route::counts_unknown_routes(counter) && route::is_ksef_url(address.host, address.path)
        }
    }
}
