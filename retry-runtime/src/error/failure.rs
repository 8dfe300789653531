//! What an error means for a retry.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::{Cause, Delivery, ErrorKind, KsefApiError};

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
    pub(crate) delivery: Delivery,
    pub(crate) retry_after: Option<Duration>,
    /// The error comes from a write that may have taken effect.
    pub(crate) from_write: bool,
    /// The `KsefApiError` inside the error, if there is one.
    pub(crate) origin: Option<Cause>,
}

impl Failure {
    /// Worth a retry, like a 5xx. The server may have acted on the request.
    pub const fn transient() -> Self {
        Self::new(true, None, Delivery::Unknown)
    }

    /// Not worth a retry.
    pub const fn permanent() -> Self {
        Self::new(false, None, Delivery::Unrelated)
    }

    /// Refused for now, like a 429. It is retried, and blocks the call's limiter.
    pub const fn rate_limited() -> Self {
        Self::of(ErrorKind::RateLimited, Delivery::Refused)
    }

    /// Waits this long instead of the backoff, as for a `Retry-After` header.
    pub const fn retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    /// States that the request never left, so that even a write may be retried.
    pub const fn not_sent(mut self) -> Self {
        self.delivery = Delivery::NotSent;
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
        self.kind == Some(ErrorKind::RateLimited) && self.delivery != Delivery::HeldBack
    }

    /// Whether the request is known never to have left.
    #[must_use]
    pub const fn is_not_sent(&self) -> bool {
        matches!(self.delivery, Delivery::NotSent | Delivery::HeldBack)
    }

    /// The wait set with [`retry_after`](Self::retry_after).
    #[must_use]
    pub const fn requested_wait(&self) -> Option<Duration> {
        self.retry_after
    }

    pub(crate) const fn of(kind: ErrorKind, delivery: Delivery) -> Self {
        let transient = kind.is_transient() && !matches!(delivery, Delivery::HeldBack);
        Self::new(transient, Some(kind), delivery)
    }

    const fn new(transient: bool, kind: Option<ErrorKind>, delivery: Delivery) -> Self {
        Self {
            transient,
            kind,
            status: None,
            delivery,
            retry_after: None,
            from_write: false,
            origin: None,
        }
    }

    /// Fills in the user's verdict with what the library knows of the same error.
    pub(crate) fn informed_by(mut self, known: Option<Self>) -> Self {
        if let Some(known) = known {
            self.kind = self.kind.or(known.kind);
            self.status = self.status.or(known.status);
            self.from_write |= known.from_write;
            self.origin = self.origin.or(known.origin);
            self.retry_after = self.retry_after.or(known.retry_after);
            if known.delivery != Delivery::Unrelated && self.delivery != Delivery::NotSent {
                self.delivery = known.delivery;
            }
        }
        self
    }

    /// An error that says as much of this failure as the library knows, if it knows anything.
    pub(crate) fn to_error(&self) -> Option<KsefApiError> {
        if let Some(origin) = &self.origin {
            return Some(origin.to_error());
        }
        let mut error = KsefApiError::new(self.kind?, self.delivery, "the last attempt failed");
        let facts = error.facts_mut();
        (facts.status, facts.retry_after) = (self.status, self.retry_after);
        Some(error)
    }

    /// Whether it is like a 5xx, a timeout or a lost connection.
    pub(crate) fn shows_strain(&self) -> bool {
        self.transient && !self.is_rate_limited() && !matches!(self.status, Some(400..=499))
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
        let mut failure = Self {
            status: facts.status,
            retry_after: facts.retry_after,
            from_write: cause.history().from_write,
            origin: Some(cause.clone()),
            ..Self::of(facts.kind, facts.delivery)
        };
        if let Some(verdict) = facts.verdict {
            failure.transient = verdict.transient;
            if verdict.rate_limited {
                failure.kind = Some(ErrorKind::RateLimited);
            }
        }
        failure
    }
}

impl Classify for KsefApiError {
    fn classify(&self) -> Failure {
        Failure::from(&self.0)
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
