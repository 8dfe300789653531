//! The bounds that the attribute puts on a return type. They exist for their error messages.

use crate::error::KsefApiError;

#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`#[ksef_retry]` needs a function that returns a `Result`, not `{Self}`",
    label = "return `Result<_, E>`, so that a failure can be seen and retried"
)]
pub trait Fallible {
    type Error;

    fn error(&self) -> Option<&Self::Error>;

    fn from_error(error: Self::Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E> Fallible for Result<T, E> {
    type Error = E;

    #[inline]
    fn error(&self) -> Option<&E> {
        self.as_ref().err()
    }

    fn from_error(error: E) -> Self {
        Err(error)
    }
}

#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold the error with which this call may be ended",
    label = "this error type needs `From<KsefApiError>`",
    note = "`deadline_ms`, `attempt_timeout_ms`, `cancel`, `limit`, `breaker` and `policy` can end a call by themselves",
    note = "implement `From<KsefApiError>` for `{Self}`, or return `KsefApiError`"
)]
pub trait FromKsefApiError {
    fn from_ksef(error: KsefApiError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<KsefApiError>> FromKsefApiError for E {
    fn from_ksef(error: KsefApiError) -> Self {
        error.into()
    }
}
