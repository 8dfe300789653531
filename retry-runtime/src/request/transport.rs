//! What the request layer needs from an HTTP client.

use std::task::{Context, Poll};

use http::Method;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HeaderMap, HeaderValue};
use http_body::Body;

use super::receive::Received;
use super::secrets::Secrets;
use super::target::Target;
use super::token::Bearer;
use super::upload::Upload;
use crate::error::KsefApiError;

/// A client with one request, which stays as the caller made it. Each sending is a copy.
pub(crate) trait Transport {
    type Body: Body + Unpin;
    type Error;

    fn head(&self) -> Head<'_>;

    /// False once a sending has used up a body that cannot be copied.
    fn has_body(&self) -> bool;

    /// For a body that is a stream, a way to see that the server is still reading it.
    fn watch_upload(&mut self) -> Option<Upload> {
        None
    }

    /// Ready once the client can take the request, which it may keep capacity for until `release`.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    fn release(&mut self) {}

    fn send(&mut self, dispatch: Dispatch<'_>) -> impl Future<Output = Sent<Self>>;

    /// Adds what the client puts into every request by itself.
    fn add_secrets(&self, secrets: &mut Secrets) {
        secrets.has_unknown = true;
    }

    /// The error must not say that the request had no effect unless that is proved.
    fn explain(&self, error: &Self::Error) -> KsefApiError;

    fn explain_body(error: &<Self::Body as Body>::Error) -> KsefApiError;
}

/// What one sending adds to the request.
#[derive(Clone, Copy)]
pub(crate) struct Dispatch<'a> {
    pub(crate) target: Target,
    pub(super) token: Option<&'a Bearer>,
}

impl Dispatch<'_> {
    pub(crate) fn complete(self, headers: &mut HeaderMap) {
        if let Some(token) = self.token {
            headers.insert(AUTHORIZATION, token.header.clone());
        }
        if self.target.lacks_length {
            headers.entry(CONTENT_LENGTH).or_insert(HeaderValue::from_static("0"));
        }
    }
}

pub(crate) struct Sent<T: Transport + ?Sized> {
    pub(crate) result: Result<Received<T::Body>, T::Error>,
    /// The result is not the answer of the request's own server, which has had the request.
    pub(crate) was_redirected: bool,
}

/// All of a request but the content of its body.
pub(crate) struct Head<'a> {
    pub(crate) method: &'a Method,
    pub(crate) address: Address<'a>,
    pub(crate) headers: &'a HeaderMap,
    /// If the body knows it.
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

/// The length of a body, by its own word or else by its header.
pub(super) fn known_len(exact: Option<u64>, headers: &HeaderMap) -> Option<u64> {
    exact.or_else(|| headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok())
}
