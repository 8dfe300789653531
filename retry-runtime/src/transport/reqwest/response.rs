use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;

use crate::error::{ErrorKind, KsefApiError};
use crate::failure::Fate;
use crate::transport::decode::{describe_json_error, request_id, without_bom};

/// A successful response with its whole body, from [`send_ksef`](crate::SendKsef::send_ksef).
#[derive(Clone)]
pub struct KsefResponse {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) wrote: bool,
}

impl KsefResponse {
    /// The status, which is 2xx.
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
        serde_json::from_slice(without_bom(&self.body))
            .map_err(|error| self.invalid(describe_json_error(&error)))
    }

    fn invalid(&self, message: String) -> KsefApiError {
        let mut error = KsefApiError::new(ErrorKind::InvalidResponse, Fate::Unstated, message);
        let facts = error.facts_mut();
        facts.status = Some(self.status.as_u16());
        facts.request_id = request_id(&self.headers);
        if self.wrote { error.after_write() } else { error }
    }
}

impl fmt::Debug for KsefResponse {
    // Headers and bodies hold tokens.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KsefResponse")
            .field("status", &self.status)
            .field("body_len", &self.body.len())
            .finish_non_exhaustive()
    }
}
