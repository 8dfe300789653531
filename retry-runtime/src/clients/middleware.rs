//! `Adapter` as a middleware of reqwest-middleware.

use std::mem;
use std::pin::Pin;

use http::Extensions;
use http::response::Builder;
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{Error, Middleware, Next};

use super::foreign::{convert, search};
use super::pin_in_place;
use super::v013::binding::{Execute, Reqwest};
use crate::adapter::Adapter;
use crate::error::{Classify, Delivery, Failure, KsefApiError};
use crate::request::{Head, ReadMode, Received, Sender};

/// Retries in place, and runs later middleware for each attempt. The last response comes back
/// whatever its status. An error of the library's own is a `KsefApiError` in `Error::Middleware`.
impl Middleware for Adapter {
    // What `#[async_trait]` would write.
    fn handle<'a, 'b, 'c, 'future>(
        &'a self,
        request: Request,
        extensions: &'b mut Extensions,
        next: Next<'c>,
    ) -> Pin<Box<dyn Future<Output = Result<Response, Error>> + Send + 'future>>
    where
        'a: 'future,
        'b: 'future,
        'c: 'future,
    {
        let mut transport = Reqwest::new(Rest { next, extensions }, request);
        pin_in_place(move || async move {
            let prepare = |head: &Head<'_>| self.prepare(head, ReadMode::Ahead);
            let received = match Sender::new(&mut transport, prepare).send().await {
                Ok(received) => received,
                Err(failed) => match failed.behind.map(|behind| *behind) {
                    Some(Ok(received)) => received,
                    Some(Err(error)) => return Err(with_doubt(error, failed.error)),
                    None => return Err(Error::middleware(failed.error)),
                },
            };
            Ok(rebuild(received, transport.take_last_url()))
        })
    }
}

/// Adds our error to that of a write which may have taken effect, unless it says so itself.
fn with_doubt(error: Error, ours: KsefApiError) -> Error {
    if !ours.classify().from_write || error.classify().delivery == Delivery::Unknown {
        return error;
    }
    Error::Middleware(match error {
        Error::Middleware(error) => error.context(ours),
        Error::Reqwest(error) => return with_doubt(Error::middleware(error), ours),
    })
}

fn rebuild(Received { mut head, mut body, .. }: Received<Body>, url: Url) -> Response {
    // Only reqwest's builder can make the extension from which a response takes its URL.
    let mut swap_with = |builder: &mut Builder| {
        builder.extensions_mut().map(|theirs| mem::swap(theirs, &mut head.extensions))
    };
    let mut builder = Builder::new();
    swap_with(&mut builder);
    swap_with(&mut builder.url(url));
    let body = body.take_if_all().map_or_else(|| Body::wrap(body), Body::from);
    http::Response::from_parts(head, body).into()
}

/// The middleware after this one, and the client.
struct Rest<'a> {
    next: Next<'a>,
    extensions: &'a mut Extensions,
}

impl Execute for Rest<'_> {
    type Error = Error;

    fn execute(
        &mut self,
        request: Request,
    ) -> impl Future<Output = Result<Response, Error>> + Unpin {
        self.next.clone().run(request, self.extensions)
    }

    fn as_reqwest(error: &Error) -> Option<&reqwest::Error> {
        match error {
            Error::Reqwest(error) => Some(error),
            Error::Middleware(error) => error.downcast_ref(),
        }
    }

    fn as_dyn(error: &Error) -> &(dyn std::error::Error + 'static) {
        match error {
            Error::Reqwest(error) => error,
            Error::Middleware(error) => error.as_ref(),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Classify for Error {
    fn classify(&self) -> Failure {
        match self {
            Self::Reqwest(error) => error.classify(),
            Self::Middleware(error) => {
                let ours = error.downcast_ref().map(KsefApiError::classify);
                ours.or_else(|| search(error.as_ref())).unwrap_or(Failure::permanent())
            }
        }
    }
}

/// Keeps the meaning and a cleaned cause, but not the URL.
impl From<Error> for KsefApiError {
    fn from(error: Error) -> Self {
        convert(&error, &error.classify())
    }
}

/// Lets a function that returns reqwest-middleware's error have a timeout or a limiter.
impl From<KsefApiError> for Error {
    fn from(error: KsefApiError) -> Self {
        Self::middleware(error)
    }
}
