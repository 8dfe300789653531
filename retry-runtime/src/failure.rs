//! What an error means for a retry.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Cause, ErrorKind, KsefApiError};

/// An error that can say whether trying again may help.
///
/// Derive it, or write it:
///
/// ```
/// use retry_runtime::{Classify, Failure};
///
/// enum StoreError { Busy, Unreachable, Corrupt }
///
/// impl Classify for StoreError {
///     fn classify(&self) -> Failure {
///         match self {
///             Self::Busy => Failure::rate_limited(),
///             Self::Unreachable => Failure::transient().not_sent(),
///             Self::Corrupt => Failure::permanent(),
///         }
///     }
/// }
/// # assert!(StoreError::Busy.classify().is_rate_limited());
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say which of its errors are worth a retry",
    label = "this error type needs `Classify`",
    note = "for your own type, add `#[derive(retry_runtime::Classify)]`",
    note = "for another crate's type, add `classify = |error| ...` that returns a `Failure`",
    note = "for `reqwest::Error` or `anyhow::Error`, turn on retry-runtime's feature of that name"
)]
pub trait Classify {
    /// Says what this error means for a retry.
    fn classify(&self) -> Failure;
}

/// What an error means for a retry: the answer of [`Classify`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Failure {
    pub(crate) transient: bool,
    pub(crate) kind: Option<ErrorKind>,
    pub(crate) status: Option<u16>,
    pub(crate) fate: Fate,
    pub(crate) retry_after: Option<Duration>,
    /// The error comes from a write that may have taken effect.
    pub(crate) from_write: bool,
    /// The `KsefApiError` inside the error, if there is one.
    pub(crate) origin: Option<Cause>,
}

/// What an error tells of the request behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// This library held it back: a limiter, a breaker, or the end of the call.
    Withheld,
    /// It never left this machine.
    Unsent,
    /// The server turned it down.
    Refused,
    /// The server may or may not have acted on it.
    Unknown,
    /// The error is about something other than delivery.
    Unstated,
}

impl Fate {
    pub(crate) const fn of_status(status: u16) -> Self {
        match status {
            400..=499 => Self::Refused,
            500..=599 => Self::Unknown,
            _ => Self::Unstated,
        }
    }

    pub(crate) const fn had_no_effect(self) -> bool {
        matches!(self, Self::Withheld | Self::Unsent | Self::Refused)
    }
}

impl Failure {
    /// Worth a retry, like a 5xx. The server may have acted on the request.
    pub const fn transient() -> Self {
        Self::new(true, None, Fate::Unknown)
    }

    /// Not worth a retry.
    pub const fn permanent() -> Self {
        Self::new(false, None, Fate::Unstated)
    }

    /// Refused for now, like a 429. It is retried, and blocks the call's limiter.
    pub const fn rate_limited() -> Self {
        Self::of(ErrorKind::RateLimited, Fate::Refused)
    }

    /// Waits this long instead of the backoff, as for a `Retry-After` header.
    pub const fn retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    /// States that the request never left, so that even a write may be retried.
    pub const fn not_sent(mut self) -> Self {
        self.fate = Fate::Unsent;
        self
    }

    /// Whether a retry may help. True for a rate limit too.
    #[must_use]
    pub const fn is_transient(&self) -> bool {
        self.transient
    }

    /// Whether the server asked the client to slow down.
    #[must_use]
    pub fn is_rate_limited(&self) -> bool {
        self.kind == Some(ErrorKind::RateLimited) && self.fate != Fate::Withheld
    }

    /// Whether the request is known never to have left.
    #[must_use]
    pub const fn is_not_sent(&self) -> bool {
        matches!(self.fate, Fate::Unsent | Fate::Withheld)
    }

    /// The wait set with [`retry_after`](Self::retry_after).
    #[must_use]
    pub const fn requested_wait(&self) -> Option<Duration> {
        self.retry_after
    }

    pub(crate) const fn of(kind: ErrorKind, fate: Fate) -> Self {
        let transient = kind.is_transient() && !matches!(fate, Fate::Withheld);
        Self::new(transient, Some(kind), fate)
    }

    const fn new(transient: bool, kind: Option<ErrorKind>, fate: Fate) -> Self {
        Self {
            transient,
            kind,
            status: None,
            fate,
            retry_after: None,
            from_write: false,
            origin: None,
        }
    }

    /// This verdict of the user's, with what the library knows of the same error.
    pub(crate) fn informed_by(mut self, known: Option<Self>) -> Self {
        if let Some(known) = known {
            self.kind = self.kind.or(known.kind);
            self.status = self.status.or(known.status);
            self.from_write |= known.from_write;
            self.origin = self.origin.or(known.origin);
            self.retry_after = self.retry_after.or(known.retry_after);
            if known.fate != Fate::Unstated && self.fate != Fate::Unsent {
                self.fate = known.fate;
            }
        }
        self
    }

    /// Whether this is a 4xx with one of these detail codes.
    pub(crate) fn has_code_among(&self, codes: &[u32]) -> bool {
        let facts = self.origin.as_ref().map(Cause::facts);
        facts
            .filter(|facts| matches!(facts.status, Some(400..=499)))
            .and_then(|facts| facts.detail_code.as_ref()?.parse().ok())
            .is_some_and(|code| codes.contains(&code))
    }
}

impl From<&Cause> for Failure {
    fn from(cause: &Cause) -> Self {
        let facts = cause.facts();
        Self {
            status: facts.status,
            retry_after: facts.retry_after,
            from_write: cause.history().from_write,
            origin: Some(cause.clone()),
            ..Self::of(facts.kind, facts.fate)
        }
    }
}

impl Classify for KsefApiError {
    fn classify(&self) -> Failure {
        self.inner().into()
    }
}

#[diagnostic::do_not_recommend]
impl Classify for Infallible {
    fn classify(&self) -> Failure {
        match *self {}
    }
}

macro_rules! classify_through {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<E: Classify + ?Sized> Classify for $pointer {
            fn classify(&self) -> Failure {
                E::classify(self)
            }
        }
    )*};
}
classify_through!(&E, Box<E>, Arc<E>);
