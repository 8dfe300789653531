//! Sending with reqwest. The same source serves versions 0.12 and 0.13.

mod error;
mod redirect;
mod watched;

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use http_body::Body as _;

use super::reqwest::{self, Body, Client, Request, RequestBuilder, Response, Url};
use crate::adapter::Adapter;
use crate::call::Controls;
use crate::clients::foreign::unproved;
use crate::clients::pin_in_place;
use crate::clients::sending::{Running, Sealed, SendKsef};
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::request::{
    Address, Dispatch, Head, Options, ReadMode, Received, Secrets, Sender, Sent, Target, Transport,
    Upload,
};
use redirect::Lookout;
use watched::Watched;

const LEAK: &str = "reqwest 0.12 can give the token to another host on a second redirect; build the client with `.redirect(reqwest::redirect::Policy::none())`";

/// Whatever sends a reqwest request: a client, or the rest of a chain of middleware.
pub(crate) trait Execute {
    type Error;

    fn execute(
        &mut self,
        request: Request,
    ) -> impl Future<Output = Result<Response, Self::Error>> + Unpin;

    fn as_reqwest(error: &Self::Error) -> Option<&reqwest::Error>;

    fn as_dyn(error: &Self::Error) -> &(dyn Error + 'static);

    /// The client, if nothing comes between here and it.
    fn client(&self) -> Option<&Client> {
        None
    }
}

pub(crate) struct Reqwest<X> {
    executor: X,
    request: Request,
    has_body: bool,
    /// The URL of the last response, which an `http::Response` has no place for. Kept only where
    /// it is not the request's.
    moved_to: Option<Box<Url>>,
}

impl<X: Execute> Reqwest<X> {
    pub(crate) fn new(executor: X, request: Request) -> Self {
        Self { executor, request, has_body: true, moved_to: None }
    }

    #[allow(dead_code, reason = "for the middleware, which only one version has")]
    pub(crate) fn take_last_url(&mut self) -> Url {
        self.moved_to.take().map_or_else(|| self.request.url().clone(), |url| *url)
    }

    fn copy(&mut self) -> Request {
        let request = &mut self.request;
        // `try_clone` allocates a map of extensions, in which a client reads only the timeout.
        if request.body().is_none()
            && request.timeout().is_none()
            && self.executor.client().is_some()
        {
            let mut copy = Request::new(request.method().clone(), request.url().clone());
            (*copy.headers_mut(), *copy.version_mut()) =
                (request.headers().clone(), request.version());
            return copy;
        }
        request.try_clone().unwrap_or_else(|| {
            let stream = request.body_mut().take();
            let mut copy = request.try_clone().expect("a request without a body can be cloned");
            (*copy.body_mut(), self.has_body) = (stream, false);
            copy
        })
    }
}

impl<X: Execute> Transport for Reqwest<X> {
    type Body = Body;
    type Error = X::Error;

    fn head(&self) -> Head<'_> {
        let request = &self.request;
        Head {
            method: request.method(),
            address: address(request.url()),
            headers: request.headers(),
            body_len: request.body().map_or(Some(0), |body| body.size_hint().exact()),
            is_timed: request.timeout().is_some(),
        }
    }

    fn has_body(&self) -> bool {
        self.has_body
    }

    fn watch_upload(&mut self) -> Option<Upload> {
        let (stream, upload) =
            (self.request.body_mut().take_if(|it| it.as_bytes().is_none())?, Upload::default());
        *self.request.body_mut() = Some(Watched(stream, upload.clone()).into_body());
        Some(upload)
    }

    fn send(&mut self, dispatch: Dispatch<'_>) -> impl Future<Output = Sent<Self>> {
        let mut request = self.copy();
        dispatch.complete(request.headers_mut());
        let is_write = dispatch.target.is_write();
        let mut lookout = is_write
            .then(|| Box::new(Lookout::new(&mut request, self.executor.client().is_none())));
        let (mut sending, url, moved_to) =
            (self.executor.execute(request), self.request.url(), &mut self.moved_to);
        poll_fn(move |cx| {
            let Poll::Ready(result) = Pin::new(&mut sending).poll(cx) else {
                if let Some(lookout) = &mut lookout {
                    lookout.look();
                }
                return Poll::Pending;
            };
            let answered_at = result.as_ref().ok().map(Response::url);
            *moved_to = answered_at.filter(|&it| it != url).map(|it| it.clone().into());
            let was_redirected = moved_to.as_ref().is_some_and(|it| address(it) != address(url))
                || lookout
                    .as_ref()
                    .is_some_and(|it| it.saw_redirect(result.as_ref().map_err(X::as_reqwest), url));
            let result = result.map(|response| Received::new(response.into(), is_write));
            Poll::Ready(Sent { result, was_redirected })
        })
    }

    /// A client shows its default headers only in its `Debug` text, and not those marked sensitive.
    fn add_secrets(&self, secrets: &mut Secrets) {
        let text = self.executor.client().map(|client| format!("{client:?}"));
        let headers = text.as_ref().and_then(|text| text.split_once("default_headers: {\""));
        secrets.has_unknown = headers.is_none_or(|(_, headers)| headers.contains("\": Sensitive"));
        for header in headers.into_iter().flat_map(|(_, headers)| headers.split(", \"")) {
            if let Some((name, rest)) = header.split_once("\": \"") {
                secrets.add_header(name, rest.rsplit_once('"').map_or(rest, |(value, _)| value));
            }
        }
    }

    /// A later middleware may fail after the request has gone, and with an error of any kind. So
    /// only reqwest's own error for this URL can show that the request had no effect.
    fn explain(&self, error: &X::Error) -> KsefApiError {
        let is_own = |it: &reqwest::Error| it.url().map(address) == Some(self.head().address);
        match X::as_reqwest(error) {
            Some(error) if self.executor.client().is_some() || is_own(error) => {
                error::explain(error)
            }
            _ => unproved(X::as_dyn(error), ErrorKind::Client),
        }
    }

    fn explain_body(error: &reqwest::Error) -> KsefApiError {
        error::explain(error)
    }
}

#[inline]
fn address(url: &Url) -> Address<'_> {
    Address {
        scheme: url.scheme(),
        host: url.host_str().unwrap_or_default(),
        port: url.port_or_known_default(),
        path: url.path(),
        query: url.query().unwrap_or_default(),
    }
}

impl Execute for Client {
    type Error = reqwest::Error;

    fn execute(
        &mut self,
        request: Request,
    ) -> impl Future<Output = reqwest::Result<Response>> + Unpin {
        Client::execute(self, request)
    }

    fn as_reqwest(error: &reqwest::Error) -> Option<&reqwest::Error> {
        Some(error)
    }

    fn as_dyn(error: &reqwest::Error) -> &(dyn Error + 'static) {
        error
    }

    fn client(&self) -> Option<&Client> {
        Some(self)
    }
}

impl SendKsef for RequestBuilder {}

impl Sealed for RequestBuilder {
    fn start(
        self,
        adapter: Option<Adapter>,
        max_bytes: usize,
        idempotent: Option<bool>,
    ) -> Running {
        let (client, request) = self.build_split();
        let mut transport = request.map(|request| Reqwest::new(client, request));
        pin_in_place(move || async move {
            let transport = transport.as_mut().map_err(|error| error::explain(error))?;
            let mut sender = Sender::new(transport, |head| {
                let Some(adapter) = &adapter else {
                    let options =
                        Options { max_body_bytes: max_bytes, ..Options::new(ReadMode::Whole) };
                    return (Target::of(head, None), options, Controls::default());
                };
                let (mut target, options, controls) = adapter.prepare(head, ReadMode::Whole);
                idempotent.inspect(|&it| target.declare(it));
                (target, options, controls)
            });
            if super::LEAKS_TOKENS
                && sender.adds_a_token()
                && !redirect::is_under_control(&sender.transport.executor)
            {
                return Err(KsefApiError::new(ErrorKind::Client, Delivery::NotSent, LEAK));
            }
            sender.send().await.map(Received::into_whole).map_err(|failed| failed.error)
        })
    }
}
