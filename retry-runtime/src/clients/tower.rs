//! `Adapter` as a tower layer.

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::uri::Authority;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::{MapErr, UnsyncBoxBody};
use tower_layer::Layer;
use tower_service::Service;

use super::foreign::{connect_failure, convert, is_hyper_connect, unproved};
use super::pin_in_place;
use crate::adapter::Adapter;
use crate::error::{Delivery, ErrorKind, KsefApiError, chain};
use crate::request::{Address, Dispatch, Head, ReadMode, Received, Sender, Sent, Transport};
use crate::sync::{get_mut, lock};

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
/// inner service to be ready, as in any queue, and holds no capacity during other waits.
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
    B: Body + Clone + Send + 'static,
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
        let (service, body_len) = (self.inner.clone(), request.body().size_hint().exact());
        let (adapter, mut transport) =
            (self.adapter.clone(), Inner { service, readying: None, request, body_len });
        pin_in_place(move || async move {
            let prepare = |head: &Head<'_>| adapter.prepare(head, ReadMode::Ahead);
            let received = match Sender::new(&mut transport, prepare).send().await {
                Ok(received) => received,
                Err(failed) => match failed.behind.map(|behind| *behind) {
                    Some(Ok(received)) => received,
                    _ => return Err(failed.error),
                },
            };
            let body = ResponseBody(received.body.boxed_unsync().into());
            Ok(Response::from_parts(received.head, body))
        })
    }
}

struct Inner<S, B> {
    service: S,
    /// A clone that has been asked to get ready, and its error if it has failed to.
    readying: Option<Result<S, KsefApiError>>,
    request: Request<B>,
    body_len: Option<u64>,
}

impl<S, B, R> Transport for Inner<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    S::Error: Into<BoxError>,
    B: Body + Clone,
    R: Body<Error: Into<BoxError>>,
{
    type Body = MapErr<Pin<Box<R>>, fn(R::Error) -> KsefApiError>;
    type Error = KsefApiError;

    fn head(&self) -> Head<'_> {
        let request = &self.request;
        let (uri, headers) = (request.uri(), request.headers());
        let scheme = uri.scheme_str().unwrap_or_default();
        let (host, port) = host_and_port(uri.authority().map_or("", Authority::as_str));
        let address = Address {
            scheme,
            host,
            port: if port.is_empty() {
                Some(if scheme == "https" { 443 } else { 80 })
            } else {
                port.parse().ok()
            },
            path: uri.path(),
            query: uri.query().unwrap_or_default(),
        };
        Head {
            method: request.method(),
            address,
            headers,
            body_len: self.body_len,
            is_timed: false,
        }
    }

    /// The clones of some bodies share one stream, which shows in what is left of its length.
    fn has_body(&self) -> bool {
        self.body_len.is_some() && self.request.body().size_hint().exact() == self.body_len
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // A service that has failed must not be used again, so each sending has a clone.
        if let Ok(service) = self.readying.get_or_insert_with(|| Ok(self.service.clone()))
            && let Err(error) = ready!(service.poll_ready(cx))
        {
            self.readying = Some(Err(explain(error).unsent()));
        }
        Poll::Ready(())
    }

    fn release(&mut self) {
        self.readying = None;
    }

    /// A layer that follows redirects belongs outside this one, which then sees each hop.
    fn send(&mut self, dispatch: Dispatch<'_>) -> impl Future<Output = Sent<Self>> {
        let departure = dispatch.target.is_write().then(Arc::default);
        let sending = self.start(dispatch, departure.clone().map(Departure));
        async move {
            let result = match sending {
                Ok(sending) => answer(sending, departure.as_deref()).await,
                Err(unsent) => Err(unsent),
            };
            let explained = |body: R| Box::pin(body).map_err(explain as fn(_) -> _);
            let result = result.map(|it| Received::new(it.map(explained), departure.is_some()));
            Sent { result, was_redirected: false }
        }
    }

    fn explain(&self, error: &KsefApiError) -> KsefApiError {
        error.clone()
    }

    fn explain_body(error: &KsefApiError) -> KsefApiError {
        error.clone()
    }
}

impl<S: Service<Request<B>>, B: Body + Clone> Inner<S, B> {
    fn start(
        &mut self,
        dispatch: Dispatch<'_>,
        departure: Option<Departure>,
    ) -> Result<S::Future, KsefApiError> {
        let mut service = self.readying.take().expect("the sender has waited for it")?;
        let mut request = self.request.clone();
        if request.body().size_hint().exact() != self.body_len {
            let message = "the request's body was used up while it waited to be sent again";
            return Err(KsefApiError::new(ErrorKind::Client, Delivery::NotSent, message));
        }
        dispatch.complete(request.headers_mut());
        departure.map(|it| request.extensions_mut().insert(it));
        Ok(service.call(request))
    }
}

/// `Uri::host` and `Uri::port_u16` would cost a tenth of all that the layer adds to a request.
fn host_and_port(authority: &str) -> (&str, &str) {
    let rest = &authority[memchr::memrchr(b'@', authority.as_bytes()).map_or(0, |at| at + 1)..];
    match rest.bytes().rposition(|byte| byte == b':' || byte == b']') {
        Some(at) if rest.as_bytes()[at] == b':' => (&rest[..at], &rest[at + 1..]),
        _ => (rest, ""),
    }
}

async fn answer<T>(
    sending: impl Future<Output = Result<T, impl Into<BoxError>>>,
    has_left: Option<&AtomicBool>,
) -> Result<T, KsefApiError> {
    let mut sending = pin!(sending);
    poll_fn(|cx| {
        // Read first, since the poll that fails to connect drops the request too.
        let has_left = has_left.is_some_and(|it| it.load(Relaxed));
        sending.as_mut().poll(cx).map_err(|error| {
            let error = error.into();
            let connect = chain(&*error).find(|&link| !has_left && is_hyper_connect(link));
            let unsent = connect.map(|it| convert(it, &connect_failure(it)));
            unsent.unwrap_or_else(|| explain(error))
        })
    })
    .await
}

/// Travels in a write. hyper keeps a request until it has a connection, so a failure to connect
/// after this was dropped is that of another request, such as a later layer's own.
#[derive(Clone)]
struct Departure(Arc<AtomicBool>);

impl Drop for Departure {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// An error that nothing in its chain explains counts as a lost connection, as hyper's often are.
fn explain(error: impl Into<BoxError>) -> KsefApiError {
    unproved(&*error.into(), ErrorKind::Network)
}

/// The body of a response from an [`AdapterService`]: what was read ahead, and then the rest.
// The mutex only makes it `Sync`, which clients such as octocrab ask for.
pub struct ResponseBody(Mutex<UnsyncBoxBody<Bytes, KsefApiError>>);

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = KsefApiError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, KsefApiError>>> {
        Pin::new(get_mut(&mut self.0)).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.0).is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.0).size_hint()
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
