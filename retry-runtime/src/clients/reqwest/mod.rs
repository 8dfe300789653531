//! Sending with reqwest. The same source serves versions 0.12 and 0.13.

mod error;
mod redirect;

use http::{HeaderMap, StatusCode};
use http_body::Body as _;

use super::reqwest::{self, Body, Client, Request, RequestBuilder, Response, Url};
use crate::adapter::Adapter;
use crate::clients::pin_in_place;
use crate::clients::send_ksef::{Sealed, SendKsef};
use crate::clients::sending::Running;
use crate::error::{KsefApiError, KsefResponse};
use crate::request::{
    self, Address, Head, LONGEST_BODY, Options, ReadMode, Received, Redirects, Secrets, Sent,
    Target, Transport,
};

/// Whatever sends a reqwest request: a client, or the rest of a chain of middleware.
pub(crate) trait Execute {
    type Error;

    async fn execute(&mut self, request: Request) -> Result<Response, Self::Error>;

    fn as_reqwest(error: &Self::Error) -> Option<&reqwest::Error>;

    fn explain(error: &Self::Error) -> KsefApiError;

    /// The client, if nothing comes between here and it.
    fn client(&self) -> Option<&Client> {
        None
    }
}

pub(crate) struct Reqwest<X> {
    executor: X,
    /// The URL of the last response, which an `http::Response` has no place for.
    pub(crate) last_url: Option<Url>,
    keeps_url: bool,
}

impl<X> Reqwest<X> {
    pub(crate) fn new(executor: X, keeps_url: bool) -> Self {
        Self { executor, last_url: None, keeps_url }
    }
}

impl<X: Execute> Transport for Reqwest<X> {
    type Request = Request;
    type Body = Body;
    type Error = X::Error;

    fn head(request: &Request) -> Head<'_> {
        Head {
            method: request.method(),
            address: address(request.url()),
            headers: request.headers(),
            body_len: request.body().map_or(Some(0), |body| body.size_hint().exact()),
            is_timed: request.timeout().is_some(),
        }
    }

    fn headers_mut(request: &mut Request) -> &mut HeaderMap {
        request.headers_mut()
    }

    fn copy(request: &Request) -> Option<Request> {
        request.try_clone()
    }

    async fn send(&mut self, request: Request, redirects: Redirects<'_, Request>) -> Sent<Self> {
        let (result, was_redirected) = if let Redirects::All = redirects {
            redirect::send(&mut self.executor, request).await
        } else {
            let result = self.executor.execute(request).await;
            let was_redirected = matches!((&result, redirects), (Ok(response), Redirects::BehindA401(own))
                if response.status() == StatusCode::UNAUTHORIZED && address(response.url()) != address(own.url()));
            (result, was_redirected)
        };
        if let Some(response) = result.as_ref().ok().filter(|_| self.keeps_url) {
            self.last_url = Some(response.url().clone());
        }
        Sent { result: result.map(Into::into), was_redirected }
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

    fn explain(error: &X::Error) -> KsefApiError {
        X::explain(error)
    }

    fn explain_body(error: &reqwest::Error) -> KsefApiError {
        Client::explain(error)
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

    fn execute(&mut self, request: Request) -> impl Future<Output = reqwest::Result<Response>> {
        Client::execute(self, request)
    }

    fn as_reqwest(error: &reqwest::Error) -> Option<&reqwest::Error> {
        Some(error)
    }

    fn explain(error: &reqwest::Error) -> KsefApiError {
        error::explain(error)
    }

    fn client(&self) -> Option<&Client> {
        Some(self)
    }
}

impl Sealed for RequestBuilder {
    fn send_through(self, adapter: Adapter, idempotent: Option<bool>) -> Running {
        pin_in_place(|| send(self, LONGEST_BODY, Some(adapter), idempotent))
    }
}

impl SendKsef for RequestBuilder {
    fn send_ksef_with_limit(
        self,
        max_bytes: usize,
    ) -> impl Future<Output = Result<KsefResponse, KsefApiError>> + Send + 'static {
        send(self, max_bytes, None, None)
    }
}

async fn send(
    builder: RequestBuilder,
    max_bytes: usize,
    adapter: Option<Adapter>,
    idempotent: Option<bool>,
) -> Result<KsefResponse, KsefApiError> {
    let (client, request) = builder.build_split();
    let request = request.map_err(|error| error::explain(&error))?;
    let (head, reading) = (Reqwest::<Client>::head(&request), ReadMode::Whole(max_bytes));
    let (mut target, options) = match &adapter {
        Some(adapter) => adapter.prepare(&head, reading),
        None => (Target::of(&head, None), Options::new(reading)),
    };
    if let Some(idempotent) = idempotent {
        target.declare(idempotent);
    }
    let sent = request::send(&mut Reqwest::new(client, false), request, target, options).await;
    sent.map(Received::into_whole).map_err(|failed| failed.error)
}
