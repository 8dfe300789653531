//! A response's body, of which a part or all has been read.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

use super::flight::Flight;
use crate::call::Ending;

/// A body and what has been read of it. As a `Body`, it gives all that the original would have.
pub(crate) struct ReadAhead<B: Body> {
    read: Read,
    rest: Rest<B>,
}

/// Most bodies come in one piece, which need not be copied.
enum Read {
    Piece(Bytes),
    Joined(Vec<u8>),
}

enum Rest<B: Body> {
    Unread(B),
    Trailers(Box<HeaderMap>),
    Failed(Box<B::Error>),
    Nothing,
}

impl<B: Body + Unpin> ReadAhead<B> {
    pub(super) fn new(body: B) -> Self {
        Self { read: Read::Piece(Bytes::new()), rest: Rest::Unread(body) }
    }

    /// Reads until the body ends, fails or turns out to be longer than `max_bytes`, or time runs out.
    pub(super) fn poll_fill(
        &mut self,
        max_bytes: usize,
        flight: &mut Flight<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Ending<()>> {
        while let Rest::Unread(body) = &mut self.rest {
            let (hint, len) = (body.size_hint(), self.read.as_slice().len());
            let at_least = usize::try_from(hint.lower()).unwrap_or(usize::MAX).saturating_add(len);
            if at_least > max_bytes {
                break;
            }
            let room = if hint.exact().is_some() { at_least } else { max_bytes.min(2 * len) };
            let frame = if body.is_end_stream() {
                None
            } else {
                ready!(flight.poll_step(cx, |cx| poll_bytes(Pin::new(body), cx)))?
            };
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(piece))) => self.read.push(piece, room),
                Some(Ok(Err(other))) => {
                    self.rest =
                        other.into_trailers().map_or(Rest::Nothing, |it| Rest::Trailers(it.into()));
                }
                Some(Err(error)) => self.rest = Rest::Failed(error.into()),
                None => self.rest = Rest::Nothing,
            }
        }
        Poll::Ready(Ok(()))
    }

    /// The body, if all of it has been read.
    pub(super) fn whole(&self) -> Option<&[u8]> {
        matches!(self.rest, Rest::Nothing | Rest::Trailers(_)).then(|| self.read.as_slice())
    }

    /// Why the body broke off, if it did.
    pub(super) fn error(&self) -> Option<&B::Error> {
        if let Rest::Failed(error) = &self.rest { Some(error) } else { None }
    }

    /// Takes what has been read, if there is no more to the body.
    pub(crate) fn take_if_all(&mut self) -> Option<Bytes> {
        matches!(self.rest, Rest::Nothing).then(|| self.take())
    }

    /// Takes what has been read.
    pub(super) fn take(&mut self) -> Bytes {
        match mem::replace(&mut self.read, Read::Piece(Bytes::new())) {
            Read::Piece(piece) => piece,
            Read::Joined(joined) => joined.into_boxed_slice().into(),
        }
    }

    /// Lets go of the connection's read buffer, of which a piece is a slice.
    pub(super) fn detach(&mut self) {
        if let Read::Piece(piece) = &mut self.read {
            *piece = Bytes::copy_from_slice(piece);
        }
    }
}

impl Read {
    fn as_slice(&self) -> &[u8] {
        match self {
            Self::Piece(piece) => piece,
            Self::Joined(joined) => joined,
        }
    }

    /// A buffer that has to grow grows to `room`, so only once for a body of known length.
    fn push(&mut self, piece: Bytes, room: usize) {
        let mut joined = match mem::replace(self, Self::Joined(Vec::new())) {
            Self::Piece(first) if first.is_empty() => return *self = Self::Piece(piece),
            Self::Piece(first) => first.to_vec(),
            Self::Joined(joined) => joined,
        };
        let needed = joined.len() + piece.len();
        if needed > joined.capacity() {
            joined.reserve_exact(room.max(needed) - joined.len());
        }
        joined.extend_from_slice(&piece);
        *self = Self::Joined(joined);
    }
}

type Polled<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

fn poll_bytes<B: Body>(body: Pin<&mut B>, cx: &mut Context<'_>) -> Polled<B::Error> {
    let into_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
    body.poll_frame(cx).map_ok(|frame| frame.map_data(into_bytes))
}

impl<B: Body + Unpin> Body for ReadAhead<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<B::Error> {
        let read = self.take();
        if !read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(read))));
        }
        if let Rest::Unread(body) = &mut self.rest {
            return poll_bytes(Pin::new(body), cx);
        }
        Poll::Ready(match mem::replace(&mut self.rest, Rest::Nothing) {
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(*trailers))),
            Rest::Failed(error) => Some(Err(*error)),
            Rest::Unread(_) | Rest::Nothing => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.read.as_slice().is_empty()
            && match &self.rest {
                Rest::Unread(body) => body.is_end_stream(),
                rest => matches!(rest, Rest::Nothing),
            }
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Unread(body) => body.size_hint(),
            Rest::Failed(_) => SizeHint::new(),
            Rest::Trailers(_) | Rest::Nothing => SizeHint::with_exact(0),
        };
        let (read, mut hint) = (self.read.as_slice().len() as u64, SizeHint::new());
        hint.set_lower(rest.lower().saturating_add(read));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(read));
        }
        hint
    }
}
