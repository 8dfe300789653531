/// What went wrong, as far as a caller's next step depends on it.
///
/// `RateLimited`, `Server`, `Network` and `Timeout` are retried; the others are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A 429, or a limiter that has no slot before the deadline.
    RateLimited,
    /// A 5xx.
    Server,
    /// No connection, or one that broke.
    Network,
    /// The attempt timeout, or the HTTP client's own.
    Timeout,
    /// A 401, a 403 or a failed login.
    Auth,
    /// Any other 4xx, or a fault on this side, such as a request that cannot be built or a
    /// certificate that is not trusted.
    Client,
    /// A firewall, such as KSeF's, stopped the request.
    Firewall,
    /// A failure reported inside a successful response.
    Business,
    /// A response that cannot be used: a redirect, too large, or not of the expected form.
    InvalidResponse,
    /// The call's deadline came while it was running.
    DeadlineExceeded,
    /// The call's `cancel` future became ready.
    Cancelled,
    /// A breaker is open, so nothing was sent.
    CircuitOpen,
    /// Polling ran out of time. The operation may yet succeed.
    StillPending,
}

impl ErrorKind {
    pub(crate) const fn of_status(status: u16) -> Self {
        match status {
            429 => Self::RateLimited,
            401 | 403 => Self::Auth,
            400..=499 => Self::Client,
            500..=599 => Self::Server,
            _ => Self::InvalidResponse,
        }
    }

    pub(crate) const fn is_transient(self) -> bool {
        matches!(self, Self::RateLimited | Self::Server | Self::Network | Self::Timeout)
    }

    pub(crate) const fn describe(self) -> &'static str {
        match self {
            Self::RateLimited => "rate limited",
            Self::Server => "server error",
            Self::Network => "network error",
            Self::Timeout => "timed out",
            Self::Auth => "not authorised",
            Self::Client => "client error",
            Self::Firewall => "stopped by the firewall",
            Self::Business => "business error",
            Self::InvalidResponse => "invalid response",
            Self::DeadlineExceeded => "deadline exceeded",
            Self::Cancelled => "cancelled",
            Self::CircuitOpen => "circuit open",
            Self::StillPending => "still pending",
        }
    }
}
