//! Tells whether a write was redirected, which reqwest does not always show.
//!
//! Most redirects show in the response's URL. A redirect to the same URL does not, and one to an
//! unreachable target looks as if the write itself had found no connection. To detect those, this
//! watches when reqwest drops the request's body and headers.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use http_body::{Frame, SizeHint};

use super::reqwest::{self, Body, Request, Response, Url};

pub(super) struct Watch {
    body: Weak<()>,
    /// What reqwest keeps until the response, unless a redirect turns the request into a GET.
    content: Option<Weak<()>>,
    was_sent: bool,
    became_a_get: bool,
}

impl Watch {
    pub(super) fn new(request: &mut Request) -> Self {
        // A body of bytes is kept. Any other is dropped once it is sent, but its headers are kept.
        let is_kept =
            request.body().and_then(Body::as_bytes).is_some_and(|bytes| !bytes.is_empty());
        let body = watch_body(request);
        let content = if is_kept { Some(body.clone()) } else { watch_body_header(request) };
        Self { body, content, was_sent: false, became_a_get: false }
    }

    /// Call it whenever the sending is pending.
    pub(super) fn look(&mut self) {
        self.was_sent |= self.body.strong_count() == 0;
        self.became_a_get |= self.content.as_ref().is_some_and(|it| it.strong_count() == 0);
    }

    pub(super) fn saw_redirect(
        &self,
        result: Result<&Response, Option<&reqwest::Error>>,
        url: &Url,
    ) -> bool {
        match result {
            Ok(_) => self.became_a_get,
            // The request was built, so a builder error means a bad scheme: its own or a `Location`'s.
            Err(Some(error)) if error.is_builder() => {
                error.url().is_none_or(|failed| failed.scheme() != url.scheme())
            }
            Err(error) => error.is_some_and(reqwest::Error::is_connect) && self.was_sent,
        }
    }
}

/// Swaps the body for an equal one, and gives a handle that lives as long as any copy of it.
fn watch_body(request: &mut Request) -> Weak<()> {
    let (watched, handle) = Watched::new(request.body_mut().take().unwrap_or_default());
    *request.body_mut() = Some(match watched.body.as_bytes() {
        Some(_) => Bytes::from_owner(watched).into(),
        None => Body::wrap(watched),
    });
    handle
}

/// Like `watch_body`, for the `Content-Length` or `Content-Type` header.
fn watch_body_header(request: &mut Request) -> Option<Weak<()>> {
    let headers = request.headers_mut();
    let name =
        [CONTENT_LENGTH, CONTENT_TYPE].into_iter().find(|name| headers.contains_key(name))?;
    let value = headers.get_mut(name)?;
    let (watched, handle) = Watched::new(value.as_bytes().to_vec().into());
    *value = HeaderValue::from_maybe_shared(Bytes::from_owner(watched)).ok()?;
    Some(handle)
}

struct Watched {
    body: Body,
    _alive: Arc<()>,
}

impl Watched {
    fn new(body: Body) -> (Self, Weak<()>) {
        let alive = Arc::new(());
        let handle = Arc::downgrade(&alive);
        (Self { body, _alive: alive }, handle)
    }
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        self.body.as_bytes().unwrap_or_default()
    }
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
