//! A request's body that shows when it was last read, and whether reqwest still has it.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::reqwest::{self, Body};
use crate::request::Upload;

pub(super) struct Watched(pub(super) Body, pub(super) Upload);

impl Watched {
    /// An equal body. Each copy of it holds the `Upload`.
    pub(super) fn into_body(self) -> Body {
        match self.0.as_bytes() {
            Some(_) => Bytes::from_owner(self).into(),
            None => Body::wrap(self),
        }
    }
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes().unwrap_or_default()
    }
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        self.1.note_read();
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
