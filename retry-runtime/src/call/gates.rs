//! The limiters and breakers that an attempt or a request must pass, and what they are told of it.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::frame::{self, Frame};
use super::slots::Permits;
use crate::breaker::{Breaker, Pass, Probe};
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::limiter::Limiter;
use crate::telemetry::Name;

/// A call has at most one of each. A request also has those of the calls around it.
#[derive(Default)]
pub(crate) struct Gates {
    pub(crate) permits: Permits,
    breakers: SmallVec<[(Breaker, Option<Pass>); 1]>,
    /// For a token fetch, since any probe may be waiting for it.
    pub(crate) is_part_of_every_probe: bool,
}

impl Gates {
    pub(crate) fn breakers(&self) -> impl Iterator<Item = &Breaker> {
        self.breakers.iter().map(|(breaker, _)| breaker)
    }

    pub(crate) fn set_limiter(&mut self, limiter: Limiter) {
        self.permits = Permits::default();
        self.permits.add(limiter);
    }

    pub(crate) fn set_breaker(&mut self, breaker: Breaker) {
        self.breakers.clear();
        self.breakers.push((breaker, None));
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

    /// Tells each breaker whether the service `is_down`, if that is known.
    pub(super) fn return_passes(&mut self, is_down: impl Fn(&Breaker) -> Option<bool>) {
        for (breaker, pass) in &mut self.breakers {
            if let (Some(pass), Some(is_down)) = (pass.take(), is_down(breaker)) {
                pass.report(is_down);
            }
        }
    }
}

fn is_inside(probe: Probe) -> bool {
    frame::with(|frames| {
        frames.all().filter_map(Frame::gates).any(|gates| {
            let mut passes = gates.breakers.iter().filter_map(|(_, pass)| pass.as_ref());
            gates.is_part_of_every_probe || passes.any(|pass| pass.is(probe))
        })
    })
}

fn circuit_open(wait: Duration) -> KsefApiError {
    let message = "recent attempts failed, so nothing is sent for now";
    KsefApiError::new(ErrorKind::CircuitOpen, Delivery::HeldBack, message).with_retry_after(wait)
}
