//! The breaker and the limiter that an attempt must pass.

use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::ledger;
use crate::breaker::{Breaker, Pass};
use crate::error::{ErrorKind, KsefApiError};
use crate::failure::{Failure, Fate};
use crate::limiter::{Acquire, Limiter, Patience, Permit};
use crate::policy::Obey;
use crate::telemetry::Name;
use crate::telemetry::metrics::{self, Stopwatch};

#[derive(Default)]
pub(crate) struct Gates {
    pub(crate) limiter: Option<Limiter>,
    pub(crate) breaker: Option<Breaker>,
    queueing: Option<(Acquire, Stopwatch)>,
    permit: Option<Permit>,
    pass: Option<Pass>,
}

impl Gates {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.limiter.is_none() && self.breaker.is_none()
    }

    pub(super) fn poll_enter(
        &mut self,
        name: Name,
        deadline: Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), KsefApiError>> {
        if let Some(limiter) = &self.limiter {
            let breaker = self.breaker.as_ref().filter(|_| self.queueing.is_none());
            if let Some(wait) = breaker.and_then(Breaker::refusing_for) {
                return Poll::Ready(Err(circuit_open(wait)));
            }
            let (acquire, since) =
                self.queueing.get_or_insert_with(|| (Acquire::default(), Stopwatch::start()));
            let Poll::Ready(permit) =
                acquire.poll(limiter, Patience::Until(deadline), Some(name), cx)
            else {
                ledger::note_pacing();
                return Poll::Pending;
            };
            self.permit = Some(permit.map_err(|refusal| no_slot(refusal.retry_after))?);
            metrics::limiter_passed(name, *since);
            self.queueing = None;
        }
        if let Some(breaker) = &self.breaker {
            self.pass = Some(breaker.enter().map_err(circuit_open)?);
        }
        Poll::Ready(Ok(()))
    }

    /// Hold this while the attempt is polled.
    #[inline]
    pub(super) fn enclose(&self) -> Option<impl Drop + use<>> {
        self.pass.as_ref()?.enclose()
    }

    /// Keeps the attempt from counting towards an outage.
    pub(super) fn excuse(&mut self) {
        self.pass = None;
    }

    /// Undoes `poll_enter`, however far it got, for an attempt that will not be made.
    pub(super) fn turn_back(&mut self) {
        (self.queueing, self.pass) = (None, None);
        if let Some(permit) = self.permit.take() {
            permit.give_back();
        }
    }

    /// Ends the attempt.
    pub(super) fn leave(&mut self, failure: Option<&Failure>) {
        self.permit = None;
        if let Some(pass) = self.pass.take() {
            pass.report(failure);
        }
    }

    /// A limiter would hold the retry back for the whole `Retry-After` anyway.
    pub(super) fn obey(&self) -> Obey {
        if self.limiter.is_some() { Obey::InFull } else { Obey::UpToCap }
    }

    /// Blocks the limiter after a 429, unless an inner call's limiter has taken it.
    pub(super) fn block(&self, failure: &Failure, backoff: Duration, inner_took_it: bool) {
        let Some(limiter) = self.limiter.as_ref().filter(|_| failure.is_rate_limited()) else {
            return;
        };
        let is_taken = match &failure.origin {
            Some(origin) => std::mem::replace(&mut origin.history().has_blocked, true),
            None => inner_took_it,
        };
        if !is_taken {
            limiter.block_for(failure.retry_after.unwrap_or(backoff));
        }
    }

    /// Keeps the error with which the call ends from blocking an outer call's limiter.
    pub(super) fn shield_outer_limiters(&self, failure: &Failure) {
        if failure.fate == Fate::Withheld || (self.limiter.is_some() && failure.is_rate_limited()) {
            ledger::note_pacing();
        }
    }

    /// Whether an attempt after `wait` is sure to be refused.
    pub(super) fn is_shut_beyond(&self, wait: Duration, deadline: Option<Instant>) -> bool {
        self.breaker.as_ref().and_then(Breaker::surely_open_for) > Some(wait)
            || self
                .limiter
                .as_ref()
                .is_some_and(|limiter| limiter.would_refuse(Patience::Until(deadline)))
    }
}

fn circuit_open(wait: Duration) -> KsefApiError {
    let message = "recent attempts failed, so nothing is sent for now";
    KsefApiError::new(ErrorKind::CircuitOpen, Fate::Withheld, message).with_retry_after(wait)
}

fn no_slot(wait: Option<Duration>) -> KsefApiError {
    let refusal = |message| KsefApiError::new(ErrorKind::RateLimited, Fate::Withheld, message);
    match wait {
        Some(wait) => refusal("the limiter has no slot before the deadline").with_retry_after(wait),
        None => refusal("the limit is 0"),
    }
}
