//! Errors of other crates: what they mean for a retry, and what of them is safe to keep.

use std::any::Any;
use std::error::Error;
use std::fmt::Display;
use std::io;

use crate::call::Mark;
use crate::decide::Counts;
use crate::error::{Cause, Classify, Delivery, ErrorKind, Failure, KsefApiError, chain};
use crate::ksef::route;
use crate::text::Clean;

/// The meaning of the outermost error in a chain that has one.
pub(crate) fn search(error: &(dyn Error + 'static)) -> Option<Failure> {
    search_below(&"", error)
}

/// Like `search`, for the source of an error that cannot be downcast. `outer` is that error's text.
pub(crate) fn search_below(outer: &dyn Display, error: &(dyn Error + 'static)) -> Option<Failure> {
    chain(error).enumerate().find_map(|(depth, link)| {
        let own = link.downcast_ref::<Cause>().map(Failure::from);
        let connecting = || is_hyper_connect(link).then(|| connect_failure(link));
        own.or_else(|| super::meaning_of(link)).or_else(connecting).or_else(|| {
            let io = link.downcast_ref::<io::Error>()?;
            let wraps_ours =
                io.get_ref().is_some_and(<dyn Error + Send + Sync>::is::<KsefApiError>);
            let mut failure = network_failure(io).filter(|_| !wraps_ours)?;
            failure.from_write = !failure.delivery.had_no_effect()
                && (names_a_write(outer)
                    || chain(error).take(depth).any(|link| names_a_write(&link)));
            Some(failure)
        })
    })
}

/// Whether the text of an error has the URL of one of KSeF's writes. That is all there is to go on
/// for a client whose error type is unknown here, such as another version of reqwest.
fn names_a_write(error: &dyn Display) -> bool {
    let text = error.to_string();
    let words = text.split(|c: char| c.is_whitespace() || "()<>\"'`,".contains(c));
    let mut urls = words.filter_map(|word| word.split_once("://")?.1.split(['?', '#']).next());
    urls.any(|url| route::has_write_at(url.trim_end_matches([':', '.', ';'])))
}

/// The meaning of an error of one of the library's own `Classify` types. Generic code cannot ask
/// whether a type implements a trait, but it can ask which type it is.
#[doc(hidden)]
pub fn recognise(error: &dyn Any) -> Option<Failure> {
    fn as_<E: Classify + 'static>(error: &dyn Any) -> Option<Failure> {
        error.downcast_ref().map(E::classify)
    }
    let askers = [
        as_::<KsefApiError>,
        as_::<io::Error>,
        as_::<Box<dyn Error>>,
        as_::<Box<dyn Error + Send + Sync>>,
        #[cfg(feature = "anyhow")]
        as_::<anyhow::Error>,
    ];
    askers.into_iter().find_map(|ask| ask(error)).or_else(|| super::recognise_client(error))
}

/// What hyper-util says of an https URL when it has no TLS connector.
const NO_TLS: &str = "invalid URL, scheme is not http";

/// The meaning of a failure to connect. A bad certificate, a proxy that wants a login or a client
/// without TLS is a fault on this side that no retry mends. Libraries tell it only in words.
pub(super) fn connect_failure(error: &(dyn Error + 'static)) -> Failure {
    let cause = chain(error).skip(1).last().map(ToString::to_string).unwrap_or_default();
    let has = |words| cause.to_lowercase().contains(words);
    let is_refused = has("certificate") || has("proxy auth") || cause == NO_TLS;
    let is_timeout = chain(error)
        .filter_map(|link| link.downcast_ref::<io::Error>())
        .any(|io| io.kind() == io::ErrorKind::TimedOut);
    let kind = match (is_refused, is_timeout) {
        (true, _) => ErrorKind::Client,
        (_, true) => ErrorKind::Timeout,
        _ => ErrorKind::Network,
    };
    Failure::of(kind, Delivery::NotSent)
}

fn network_failure(error: &io::Error) -> Option<Failure> {
    use io::ErrorKind as Io;
    let (kind, delivery) = match error.kind() {
        Io::ConnectionRefused | Io::AddrNotAvailable => (ErrorKind::Network, Delivery::NotSent),
        Io::TimedOut => (ErrorKind::Timeout, Delivery::Unknown),
        Io::ConnectionReset
        | Io::ConnectionAborted
        | Io::NotConnected
        | Io::BrokenPipe
        | Io::UnexpectedEof
        | Io::Interrupted
        | Io::HostUnreachable
        | Io::NetworkUnreachable
        | Io::NetworkDown => (ErrorKind::Network, Delivery::Unknown),
        _ => return None,
    };
    Some(Failure::of(kind, delivery))
}

/// The innermost cause, cleaned. Outer links add little but the URL.
pub(super) fn describe(error: &(dyn Error + 'static)) -> String {
    let root = chain(error).take_while(|link| !link.is::<Cause>()).last().unwrap_or(error);
    #[cfg(feature = "http")]
    if let Some(error) = root.downcast_ref() {
        return crate::json::describe_error(error);
    }
    match &*root.to_string() {
        NO_TLS => "the HTTP client was built without TLS, so it cannot use https".to_owned(),
        text => Clean(text).to_string(),
    }
}

/// Converts `error`, whose meaning is `failure`, to a `KsefApiError`.
pub(crate) fn convert(error: &(dyn Error + 'static), failure: &Failure) -> KsefApiError {
    if let Some(own) = &failure.origin {
        return own.to_error();
    }
    let kind = failure.kind.unwrap_or(ErrorKind::Client);
    let mut converted = KsefApiError::new(kind, failure.delivery, describe(error));
    converted.facts_mut().status = failure.status;
    if !failure.from_write {
        return converted;
    }
    // Record the write in the attempt, in case the body goes on and fails with another error.
    Mark::new(Counts::in_doubt(true));
    converted.of_write()
}

/// Converts the error of code between the adapter and the socket, which may have failed after the
/// request had gone. One that nothing in its chain explains is of the kind `otherwise`.
pub(super) fn unproved(error: &(dyn Error + 'static), otherwise: ErrorKind) -> KsefApiError {
    let failure = search(error).unwrap_or(Failure::of(otherwise, Delivery::Unknown));
    let mut converted = convert(error, &Failure { from_write: false, ..failure });
    converted.facts_mut().delivery = Delivery::Unknown;
    converted.history().maybe_processed = true;
    converted
}

/// Whether this is hyper-util's error for a failed connect. That crate is not a dependency.
pub(super) fn is_hyper_connect(error: &(dyn Error + 'static)) -> bool {
    error.to_string() == "client error (Connect)"
}

impl KsefApiError {
    /// A lost or failed connection, from any HTTP client. Keeps a cleaned description of `source`,
    /// not `source` itself, which may hold a URL.
    pub fn network(source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let source = source.into();
        let mut failure = Failure::of(ErrorKind::Network, Delivery::Unknown);
        match search(&*source) {
            Some(known) if known.is_not_sent() && !known.transient => failure = known,
            Some(known) if known.is_not_sent() => failure = failure.not_sent(),
            Some(known) => failure.from_write = known.from_write,
            None => failure.from_write = chain(&*source).any(|link| names_a_write(&link)),
        }
        convert(&*source, &failure)
    }
}

/// Errors of connections are `Network` or `Timeout`. The rest, such as a missing file, are `Client`.
impl From<io::Error> for KsefApiError {
    fn from(error: io::Error) -> Self {
        convert(&error, &error.classify())
    }
}

/// Wraps the error, so that a function that returns `io::Result` can have a timeout or a limiter.
/// `io::Error::downcast` gives it back.
impl From<KsefApiError> for io::Error {
    fn from(error: KsefApiError) -> Self {
        let kind = match error.kind() {
            ErrorKind::Timeout | ErrorKind::DeadlineExceeded => io::ErrorKind::TimedOut,
            ErrorKind::Auth => io::ErrorKind::PermissionDenied,
            ErrorKind::InvalidResponse => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

macro_rules! classify_by_search {
    ($($(#[$cfg:meta])* $error:ty: |$this:ident| $as_dyn:expr;)*) => {$(
        $(#[$cfg])*
        #[diagnostic::do_not_recommend]
        impl Classify for $error {
            fn classify(&self) -> Failure {
                let $this = self;
                search($as_dyn).unwrap_or(Failure::permanent())
            }
        }
    )*};
}

classify_by_search! {
    io::Error: |error| error;
    dyn Error: |error| error;
    dyn Error + Send: |error| error;
    dyn Error + Send + Sync: |error| error;
    #[cfg(feature = "anyhow")]
    anyhow::Error: |error| error.as_ref();
}
