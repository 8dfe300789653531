use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

/// A response with its whole body: a 2xx from `send_ksef()` or an adapter, or the one behind an
/// error, from [`KsefApiError::response`](crate::KsefApiError::response).
///
/// `Debug` shows neither the headers nor the body, since they may hold tokens.
#[derive(Clone)]
pub struct KsefResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// Whether this answers a write. If so, an error in decoding it must not cause a retry.
    pub(crate) wrote: bool,
}

impl KsefResponse {
    /// The status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The body.
    pub fn bytes(&self) -> &[u8] {
        &self.body
    }

    /// The body, without a copy.
    pub fn into_bytes(self) -> Bytes {
        self.body
    }
}

impl fmt::Debug for KsefResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KsefResponse")
            .field("status", &self.status)
            .field("body_len", &self.body.len())
            .finish_non_exhaustive()
    }
}

/// `reqwest::Response::from` takes the result.
impl From<KsefResponse> for http::Response<Bytes> {
    fn from(KsefResponse { status, headers, body, .. }: KsefResponse) -> Self {
        let mut response = Self::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}
