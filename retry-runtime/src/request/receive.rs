//! Reads a response, and tells a good one from an error.

use std::future::poll_fn;
use std::time::Duration;

use http::header::HeaderValue;
use http::response::{Parts, Response};
use http_body::Body;
use tokio::time::timeout;

use super::body::ReadAhead;
use super::decode::{LONGEST_ERROR_BODY, html};
use super::flight::Flight;
use super::options::ReadMode;
use super::transport::{Transport, known_len};
use crate::error::{Delivery, ErrorKind, KsefApiError, KsefResponse};
use crate::ksef::firewall;

/// How long to wait for an error's body. A stalled body must not turn a 429 into a timeout, which
/// would lose its `Retry-After`.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(2);
/// Outside KSeF's routes, a longer body streams through a middleware or a layer.
const LONGEST_READ_AHEAD: u64 = 16 << 20;

pub(crate) struct Received<B: Body> {
    pub(crate) head: Parts,
    pub(crate) body: ReadAhead<B>,
    /// Whether it answers a write.
    wrote: bool,
}

pub(crate) struct Failed<T: Transport> {
    pub(crate) error: KsefApiError,
    pub(crate) behind: Option<Box<Behind<T>>>,
}

/// What the client gave, for a binding that hands it on in place of our error.
type Behind<T> = Result<Received<<T as Transport>::Body>, <T as Transport>::Error>;

impl<T: Transport> Failed<T> {
    pub(super) fn with(error: KsefApiError, behind: Behind<T>) -> Self {
        Self { error, behind: Some(Box::new(behind)) }
    }
}

impl<T: Transport> From<KsefApiError> for Failed<T> {
    fn from(error: KsefApiError) -> Self {
        Self { error, behind: None }
    }
}

impl<B: Body + Unpin> Received<B> {
    pub(crate) fn new(response: Response<B>, wrote: bool) -> Self {
        let (head, body) = response.into_parts();
        Self { head, body: ReadAhead::new(body), wrote }
    }

    /// For a response that was read whole.
    pub(crate) fn into_whole(mut self) -> KsefResponse {
        let Parts { status, headers, .. } = self.head;
        KsefResponse { status, headers, body: self.body.take(), wrote: self.wrote }
    }

    /// Reads as much of the body as the options ask for, and gives the error that it all amounts to.
    /// It fails if there is no response to hand on: the time has run out, or the caller would take
    /// the firewall's page for the document that it asked for.
    pub(super) async fn read<T: Transport<Body = B>>(
        &mut self,
        flight: &mut Flight<'_>,
    ) -> Result<Option<KsefApiError>, KsefApiError> {
        let (status, is_ahead) = (self.head.status, flight.options.read_mode == ReadMode::Ahead);
        if !status.is_success() {
            // If the body is lost or late, the status and headers alone decide.
            let fill = poll_fn(|cx| self.body.poll_fill(LONGEST_ERROR_BODY, flight, cx));
            _ = Box::pin(timeout(ERROR_BODY_TIMEOUT, fill)).await;
            self.detach();
            let body = self.body.whole().unwrap_or_default();
            return Ok(Some(KsefApiError::from_response(status, &self.head.headers, body)));
        }
        let len = known_len(self.body.size_hint().exact(), &self.head.headers);
        if is_ahead && flight.target.route.is_none() && len.is_none_or(|it| it > LONGEST_READ_AHEAD)
        {
            return Ok(None);
        }
        poll_fn(|cx| self.body.poll_fill(flight.options.max_body_bytes, flight, cx)).await?;
        let (headers, max_bytes) = (&self.head.headers, flight.options.max_body_bytes);
        Ok(match (self.body.whole(), self.body.error()) {
            (Some(body), _) => match html(headers, body) {
                Some(page) if flight.target.may_meet_firewall && firewall::has_script(page) => {
                    return Err(KsefApiError::from_response(status, headers, page));
                }
                _ => None,
            },
            (None, Some(error)) => Some(T::explain_body(error)),
            (None, None) => (!is_ahead).then(|| {
                let message = format!("the body is larger than the limit of {max_bytes} bytes");
                KsefApiError::new(ErrorKind::InvalidResponse, Delivery::Unrelated, message)
            }),
        })
    }

    /// An error may be kept through a long wait, and its parts would keep hyper's 8 KiB buffer alive.
    fn detach(&mut self) {
        for value in self.head.headers.values_mut() {
            if let Ok(mut copy) = HeaderValue::from_bytes(value.as_bytes()) {
                copy.set_sensitive(value.is_sensitive());
                *value = copy;
            }
        }
        self.body.detach();
    }
}
