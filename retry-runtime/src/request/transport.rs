//! What the request layer needs from an HTTP client.

use http::{HeaderMap, Method, Response};
use http_body::Body;

use super::secrets::Secrets;
use crate::error::KsefApiError;

pub(crate) trait Transport {
    /// The client's own type, since turning it into an `http::Request` would parse its URL again.
    type Request;
    type Body: Body + Unpin;
    type Error;

    fn head(request: &Self::Request) -> Head<'_>;

    fn headers_mut(request: &mut Self::Request) -> &mut HeaderMap;

    /// The same request byte for byte, unless its body is a stream.
    fn copy(request: &Self::Request) -> Option<Self::Request>;

    /// Sends once.
    async fn send(
        &mut self,
        request: Self::Request,
        redirects: Redirects<'_, Self::Request>,
    ) -> Sent<Self>;

    /// Adds what the client puts into every request by itself.
    fn add_secrets(&self, secrets: &mut Secrets) {
        secrets.has_unknown = true;
    }

    /// Our error for one of the client's, whatever the request was.
    fn explain(error: &Self::Error) -> KsefApiError;

    fn explain_body(error: &<Self::Body as Body>::Error) -> KsefApiError;
}

/// What the sender needs to know of redirects. Seeing all of them is costly.
pub(crate) enum Redirects<'a, R> {
    Nothing,
    /// Whether a 401 comes from another address than that of this copy of the request. It is
    /// `&mut` only because a request need not be `Sync`.
    BehindA401(&'a mut R),
    All,
}

pub(crate) struct Sent<T: Transport + ?Sized> {
    pub(crate) result: Result<Response<T::Body>, T::Error>,
    pub(crate) was_redirected: bool,
}

/// All of a request but the content of its body.
pub(crate) struct Head<'a> {
    pub(crate) method: &'a Method,
    pub(crate) address: Address<'a>,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) body_len: Option<u64>,
    /// Whether the request has a timeout of its own.
    pub(crate) is_timed: bool,
}

/// The parts of a URL. Those that it lacks are empty.
#[derive(PartialEq)]
pub(crate) struct Address<'a> {
    pub(crate) scheme: &'a str,
    pub(crate) host: &'a str,
    /// The scheme's default, unless another is given.
    pub(crate) port: Option<u16>,
    pub(crate) path: &'a str,
    pub(crate) query: &'a str,
}
