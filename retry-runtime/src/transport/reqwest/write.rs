//! Tells whether a write was redirected, which reqwest does not always show.
//!
//! The URL of the response gives most redirects away. It does not if the target is the same URL, or
//! cannot be reached: the error then looks as if the write itself had found no connection. But
//! reqwest lets go of a body only once it is done with it, and that can be seen.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use reqwest::{Body, Client, Request, Response};

/// Sends a write, and says whether it was redirected.
pub(super) async fn send(
    client: &Client,
    mut request: Request,
) -> (reqwest::Result<Response>, bool) {
    let mut url = request.url().clone();
    url.set_fragment(None);
    // Bytes are kept until the response, in case of a 307. Other bodies only until they are sent.
    let is_kept = request.body().and_then(Body::as_bytes).is_some_and(|bytes| !bytes.is_empty());
    let body = watch_body(&mut request);

    let mut sending = pin!(client.execute(request));
    let mut let_go_early = false;
    let result = poll_fn(|cx| {
        let polled = sending.as_mut().poll(cx);
        let_go_early |= polled.is_pending() && body.strong_count() == 0;
        polled
    })
    .await;

    let was_redirected = match &result {
        Ok(response) => *response.url() != url || (let_go_early && is_kept),
        // A request that has got this far can only be malformed by its scheme or by a `Location`.
        Err(error) if error.is_builder() => {
            error.url().is_none_or(|failed| failed.scheme() != url.scheme())
        }
        Err(error) => error.is_connect() && let_go_early,
    };
    (result, was_redirected)
}

/// Swaps the body for an equal one, and gives a handle that lives as long as any copy of it.
fn watch_body(request: &mut Request) -> Weak<()> {
    let alive = Arc::new(());
    let handle = Arc::downgrade(&alive);
    let watched = Watched { body: request.body_mut().take().unwrap_or_default(), _alive: alive };
    *request.body_mut() = Some(match watched.body.as_bytes() {
        Some(_) => Bytes::from_owner(watched).into(),
        None => Body::wrap(watched),
    });
    handle
}

struct Watched {
    body: Body,
    _alive: Arc<()>,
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
