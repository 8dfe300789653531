use super::reqwest;
use crate::clients::foreign::{connect_failure, convert};
use crate::error::{Cause, Classify, Delivery, ErrorKind, Failure, KsefApiError, chain};
use crate::ksef::route;

/// Our error for one from a request whose effects the request layer records.
pub(super) fn explain(error: &reqwest::Error) -> KsefApiError {
    convert(error, &meaning(error))
}

/// What an error means, whatever its request was.
fn meaning(error: &reqwest::Error) -> Failure {
    if let Some(status) = error.status().map(|status| status.as_u16()) {
        let failure = Failure::of(ErrorKind::of_status(status), Delivery::of_status(status));
        return Failure { status: Some(status), ..failure };
    }
    // reqwest calls a body that is cut short a decoding error too.
    let is_bad_json =
        || error.is_decode() && chain(error).any(<dyn std::error::Error>::is::<serde_json::Error>);
    if error.is_builder() {
        Failure::of(ErrorKind::Client, Delivery::NotSent)
    } else if error.is_redirect() || is_bad_json() {
        Failure::of(ErrorKind::InvalidResponse, Delivery::Unrelated)
    } else if error.is_connect() && !error.is_timeout() {
        connect_failure(error)
    } else {
        let kind = if error.is_timeout() { ErrorKind::Timeout } else { ErrorKind::Network };
        Failure::of(kind, if error.is_connect() { Delivery::NotSent } else { Delivery::Unknown })
    }
}

/// The error does not tell its method, so it counts as a write if KSeF has one at its URL.
#[diagnostic::do_not_recommend]
impl Classify for reqwest::Error {
    fn classify(&self) -> Failure {
        // Ours is inside where a hook that has to give reqwest's type has wrapped it.
        if let Some(own) = chain(self).find_map(<dyn std::error::Error>::downcast_ref::<Cause>) {
            return own.into();
        }
        let mut failure = meaning(self);
        failure.from_write = !failure.delivery.had_no_effect()
            && self.url().is_some_and(|url| route::has_write_at(url.path()));
        failure
    }
}

/// Keeps the meaning and a cleaned cause, but not the URL.
impl From<reqwest::Error> for KsefApiError {
    fn from(error: reqwest::Error) -> Self {
        convert(&error, &error.classify())
    }
}
