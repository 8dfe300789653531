//! The limiters and breakers that an attempt must pass.
//!
//! A call has at most one of each. A request also has those of the calls around it.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::frame;
use super::slots::Permits;
use crate::breaker::{Breaker, Pass, Probe};
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::limiter::{Limiter, WaitLimit};
use crate::plan::Role;
use crate::telemetry::Name;

#[derive(Default)]
pub(crate) struct Gates {
    pub(super) permits: Permits,
    breakers: SmallVec<[(Breaker, Option<Pass>); 1]>,
}

impl Gates {
    pub(crate) fn limiters(&self) -> impl Iterator<Item = &Limiter> {
        self.permits.limiters()
    }

    pub(crate) fn breakers(&self) -> impl Iterator<Item = &Breaker> {
        self.breakers.iter().map(|(breaker, _)| breaker)
    }

    pub(crate) fn is_paced(&self) -> bool {
        self.limiters().next().is_some()
    }

    pub(crate) fn add_limiter(&mut self, limiter: Limiter) {
        self.permits.add(limiter);
    }

    pub(crate) fn add_breaker(&mut self, breaker: Breaker) {
        if !self.breakers().any(|known| known.id() == breaker.id()) {
            self.breakers.push((breaker, None));
        }
    }

    pub(crate) fn set_limiter(&mut self, limiter: Limiter) {
        self.permits = Permits::default();
        self.add_limiter(limiter);
    }

    pub(crate) fn set_breaker(&mut self, breaker: Breaker) {
        self.breakers.clear();
        self.add_breaker(breaker);
    }

    /// Adds a breaker while an attempt runs, and has it count that attempt.
    pub(crate) fn add_breaker_late(&mut self, breaker: &Breaker) {
        if !self.breakers().any(|known| known.id() == breaker.id()) {
            self.breakers.push((breaker.clone(), breaker.enter(is_inside).ok()));
        }
    }

    pub(super) fn poll_enter(
        &mut self,
        name: Name,
        deadline: Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), KsefApiError>> {
        // There is no point in queueing for a call that a breaker will refuse.
        if self.permits.is_about_to_queue()
            && let Some(wait) = self.breakers().find_map(|breaker| breaker.refusing_for(is_inside))
        {
            return Poll::Ready(Err(circuit_open(wait)));
        }
        ready!(self.permits.poll_take(name, deadline, cx))?;
        for (breaker, pass) in &mut self.breakers {
            *pass = Some(breaker.enter(is_inside).map_err(circuit_open)?);
        }
        Poll::Ready(Ok(()))
    }

    /// Undoes `poll_enter`, however far it got, for an attempt that will not be made now.
    pub(super) fn turn_back(&mut self) {
        self.permits.step_aside();
        self.leave(None);
    }

    /// Releases the slots, and reports `is_down` to the breakers unless it is `None`.
    pub(super) fn leave(&mut self, is_down: Option<bool>) {
        self.permits.spend();
        for (_, pass) in &mut self.breakers {
            if let (Some(pass), Some(is_down)) = (pass.take(), is_down) {
                pass.report(is_down);
            }
        }
    }

    pub(super) fn breaker_open_for(&self) -> Option<Duration> {
        self.breakers().filter_map(Breaker::surely_open_for).max()
    }

    pub(super) fn has_no_slot(&self, deadline: Option<Instant>) -> bool {
        self.limiters().any(|limiter| limiter.would_refuse(WaitLimit::Deadline(deadline)))
    }
}

fn is_inside(probe: Probe) -> bool {
    frame::with(|frames| {
        frames.all().any(|frame| {
            let mut passes = frame.gates().into_iter().flat_map(|gates| &gates.breakers);
            // A token fetch counts as part of any probe, since the probe may be waiting for it.
            frame.plan.role == Role::TokenFetch
                || passes.any(|(_, pass)| pass.as_ref().is_some_and(|pass| pass.is(probe)))
        })
    })
}

fn circuit_open(wait: Duration) -> KsefApiError {
    let message = "recent attempts failed, so nothing is sent for now";
    KsefApiError::new(ErrorKind::CircuitOpen, Delivery::HeldBack, message).with_retry_after(wait)
}
