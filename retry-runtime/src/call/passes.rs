//! The breakers that an attempt or a request must pass, and what they are told of it.

use std::time::Duration;

use super::frame;
use crate::breaker::{Breaker, Pass, Probe};
use crate::error::{Delivery, ErrorKind, KsefApiError};

/// A call has at most one. A request also gets those of the call under which it is retried in place.
#[derive(Default)]
pub(crate) struct Passes {
    held: Vec<(Breaker, Option<Pass>)>,
    /// For a token fetch, since any probe may be waiting for it.
    pub(crate) is_part_of_every_probe: bool,
}

impl Passes {
    pub(crate) fn of(breaker: &Breaker) -> Self {
        Self { held: vec![(breaker.clone(), None)], is_part_of_every_probe: false }
    }

    pub(crate) fn breakers(&self) -> impl Iterator<Item = &Breaker> {
        self.held.iter().map(|(breaker, _)| breaker)
    }

    /// Adds a breaker while an attempt runs, and has it count that attempt.
    pub(crate) fn add_late(&mut self, breaker: &Breaker) {
        if !self.breakers().any(|known| known.id() == breaker.id()) {
            self.held.push((breaker.clone(), breaker.enter(is_inside).ok()));
        }
    }

    /// Fails as `take` would, but takes nothing.
    pub(super) fn check(&self) -> Result<(), KsefApiError> {
        self.breakers().try_for_each(|it| it.check(is_inside)).map_err(circuit_open)
    }

    pub(super) fn take(&mut self) -> Result<(), KsefApiError> {
        for (breaker, pass) in &mut self.held {
            *pass = Some(breaker.enter(is_inside).map_err(circuit_open)?);
        }
        Ok(())
    }

    /// Tells each breaker whether the service `is_down`, if that is known.
    pub(super) fn report(&mut self, is_down: impl Fn(&Breaker) -> Option<bool>) {
        for (breaker, pass) in &mut self.held {
            if let (Some(pass), Some(is_down)) = (pass.take(), is_down(breaker)) {
                pass.report(is_down);
            }
        }
    }
}

fn is_inside(probe: Probe) -> bool {
    frame::with(|frames| {
        frames.all().filter_map(|it| it.controls).map(|it| &it.passes).any(|passes| {
            let mut held = passes.held.iter().filter_map(|(_, pass)| pass.as_ref());
            passes.is_part_of_every_probe || held.any(|pass| pass.is(probe))
        })
    })
}

fn circuit_open(wait: Duration) -> KsefApiError {
    let message = "recent attempts failed, so nothing is sent for now";
    KsefApiError::new(ErrorKind::CircuitOpen, Delivery::HeldBack, message).with_retry_after(wait)
}
