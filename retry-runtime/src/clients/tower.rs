//! `Adapter` as a tower layer.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Empty, Full};
use tower_layer::Layer;
use tower_service::Service;

use super::foreign::{convert, search};
use super::pin_in_place;
use crate::adapter::Adapter;
use crate::error::{Delivery, ErrorKind, Failure, KsefApiError};
use crate::request::{
    self, Address, Behind, Dispatch, Head, ReadAhead, ReadMode, Sender, Sent, Transport,
};

type BoxError = Box<dyn Error + Send + Sync>;

/// Retries in place, and calls the inner service for each attempt. The last response comes back
/// whatever its status.
impl<S> Layer<S> for Adapter {
    type Service = AdapterService<S>;

    fn layer(&self, inner: S) -> AdapterService<S> {
        AdapterService { adapter: self.clone(), inner }
    }
}

/// An HTTP service behind an [`Adapter`]. It is always ready: each attempt waits for a clone of the
/// inner service to be ready, so that no capacity is held during a wait.
#[derive(Clone, Debug)]
pub struct AdapterService<S> {
    adapter: Adapter,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for AdapterService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Clone + Send + 'static,
    R: Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody>;
    type Error = KsefApiError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, KsefApiError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), KsefApiError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (adapter, transport) =
            (self.adapter.clone(), Inner { service: self.inner.clone(), request });
        pin_in_place(move || async move {
            let prepared = adapter.prepare(&transport.head(), ReadMode::Ahead);
            let received = match Sender::new(transport, prepared).send().await {
                Ok(received) => received,
                Err(failed) => match failed.behind.map(|behind| *behind) {
                    Some(Behind::Response(received)) => received,
                    _ => return Err(failed.error),
                },
            };
            Ok(Response::from_parts(received.head, ResponseBody(received.body)))
        })
    }
}

struct Inner<S, B> {
    service: S,
    request: Request<B>,
}

type ErasedBody = Pin<Box<dyn Body<Data = Bytes, Error = KsefApiError> + Send>>;

impl<S, B, R> Transport for Inner<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    S::Error: Into<BoxError>,
    B: Clone + 'static,
    R: Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Body = ErasedBody;
    type Error = KsefApiError;

    fn head(&self) -> Head<'_> {
        let request = &self.request;
        let (uri, headers) = (request.uri(), request.headers());
        let scheme = uri.scheme_str().unwrap_or_default();
        let default_port = if scheme == "https" { 443 } else { 80 };
        let address = Address {
            scheme,
            host: uri.host().unwrap_or_default(),
            port: uri.port_u16().or(Some(default_port)),
            path: uri.path(),
            query: uri.query().unwrap_or_default(),
        };
        let announced = || headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let body_len = length_of(request.body()).or_else(announced);
        Head { method: request.method(), address, headers, body_len, is_timed: false }
    }

    fn has_body(&self) -> bool {
        true
    }

    /// A layer that follows redirects belongs outside this one, which then sees each hop.
    async fn send(&mut self, dispatch: Dispatch<'_>) -> Sent<Self> {
        let mut request = self.request.clone();
        dispatch.complete(request.headers_mut());
        // A service that has failed must not be used again.
        let mut service = self.service.clone();
        let ready = poll_fn(|cx| service.poll_ready(cx))
            .await
            .map_err(|error| explain(error, Delivery::NotSent));
        let result = match ready {
            Ok(()) => {
                service.call(request).await.map_err(|error| explain(error, Delivery::Unknown))
            }
            Err(error) => Err(error),
        };
        Sent { result: result.map(|response| response.map(erase)), was_redirected: false }
    }

    fn explain(&self, error: &KsefApiError) -> KsefApiError {
        error.clone()
    }

    fn explain_body(error: &KsefApiError) -> KsefApiError {
        error.clone()
    }
}

/// The length of the usual bodies. A request's body need not implement `Body` to pass this layer.
fn length_of(body: &dyn Any) -> Option<u64> {
    let bytes = (body.downcast_ref().map(Bytes::len))
        .or_else(|| body.downcast_ref().map(String::len))
        .or_else(|| body.downcast_ref().map(Vec::<u8>::len))
        .or_else(|| body.is::<Empty<Bytes>>().then_some(0));
    bytes.map(|len| len as u64).or_else(|| body.downcast_ref::<Full<Bytes>>()?.size_hint().exact())
}

fn erase<R: Body<Error: Into<BoxError>> + Send + 'static>(body: R) -> ErasedBody {
    Box::pin(Erased { body })
}

/// An error that nothing in its chain explains counts as a lost connection, as hyper's often are.
fn explain(error: impl Into<BoxError>, delivery: Delivery) -> KsefApiError {
    let error = error.into();
    let mut failure = search(&*error).unwrap_or(Failure::of(ErrorKind::Network, delivery));
    failure.from_write = false;
    if delivery == Delivery::NotSent {
        failure.delivery = delivery;
    }
    convert(&*error, &failure)
}

pin_project_lite::pin_project! {
    struct Erased<R> {
        #[pin]
        body: R,
    }
}

impl<R: Body<Error: Into<BoxError>>> Body for Erased<R> {
    type Data = Bytes;
    type Error = KsefApiError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, KsefApiError>>> {
        request::poll_bytes(self.project().body, cx)
            .map_err(|error| explain(error, Delivery::Unknown))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// The body of a response from an [`AdapterService`]: what was read ahead, and then the rest.
pub struct ResponseBody(ReadAhead<ErasedBody>);

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = KsefApiError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, KsefApiError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
