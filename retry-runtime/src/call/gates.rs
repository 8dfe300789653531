//! The limiters and breakers that an attempt must pass.
//!
//! A call has at most one of each. A request also has those of the calls around it.

use std::sync::Mutex;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::frame;
use super::wait::Pause;
use crate::breaker::{Breaker, Pass, Probe};
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::limiter::{Acquire, Entry, Limiter, Permit, WaitLimit};
use crate::plan::Role;
use crate::sync::{get_mut, lock};
use crate::telemetry::Name;
use crate::telemetry::metrics::{self, Stopwatch};

#[derive(Default)]
pub(crate) struct Gates {
    /// Innermost first. A request or call inside the attempt may take a permit over.
    limiters: SmallVec<[(Limiter, Mutex<Option<Permit>>); 1]>,
    breakers: SmallVec<[(Breaker, Option<Pass>); 1]>,
    queueing: Option<Queueing>,
    /// It had its slots and gave them back, so it keeps its place before those that came later.
    has_stepped_aside: bool,
}

struct Queueing {
    /// The index of the limiter.
    at: usize,
    acquire: Acquire,
    since: Stopwatch,
    pause: Pause,
}

impl Gates {
    pub(crate) fn limiters(&self) -> impl Iterator<Item = &Limiter> {
        self.limiters.iter().map(|(limiter, _)| limiter)
    }

    pub(crate) fn breakers(&self) -> impl Iterator<Item = &Breaker> {
        self.breakers.iter().map(|(breaker, _)| breaker)
    }

    pub(crate) fn is_paced(&self) -> bool {
        !self.limiters.is_empty()
    }

    pub(crate) fn add_limiter(&mut self, limiter: Limiter) {
        if !self.limiters().any(|known| known.is(&limiter)) {
            self.limiters.push((limiter, Mutex::new(None)));
        }
    }

    pub(crate) fn add_breaker(&mut self, breaker: Breaker) {
        if !self.breakers().any(|known| known.id() == breaker.id()) {
            self.breakers.push((breaker, None));
        }
    }

    pub(crate) fn set_limiter(&mut self, limiter: Limiter) {
        self.limiters.clear();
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
        if self.is_paced()
            && self.queueing.is_none()
            && let Some(wait) = self.breakers().find_map(|breaker| breaker.refusing_for(is_inside))
        {
            return Poll::Ready(Err(circuit_open(wait)));
        }
        ready!(self.poll_slots(name, deadline, cx))?;
        for (breaker, pass) in &mut self.breakers {
            *pass = Some(breaker.enter(is_inside).map_err(circuit_open)?);
        }
        Poll::Ready(Ok(()))
    }

    /// Takes a slot of every limiter, but holds none while it waits for another. A held slot would
    /// lapse and count, and two requests could each hold what the other waits for.
    fn poll_slots(
        &mut self,
        name: Name,
        deadline: Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), KsefApiError>> {
        let has_waited = self.queueing.is_some();
        let entry =
            Entry { comes_from_a_line: has_waited, has_stepped_aside: self.has_stepped_aside };
        while let Some(at) = self.next_wanted(has_waited) {
            let (limiter, permit) = &mut self.limiters[at];
            let permit = get_mut(permit);
            if self.queueing.is_none() {
                *permit = take_over_slot(limiter);
            }
            if permit.is_none() {
                let queueing = self.queueing.get_or_insert_with(|| Queueing::new(at, entry));
                let Poll::Ready(taken) = queueing.poll(limiter, name, deadline, cx) else {
                    if !queueing.acquire.has_room() {
                        self.give_back_slots();
                    }
                    return Poll::Pending;
                };
                (*permit, self.queueing) = (Some(taken?), None);
            }
        }
        self.has_stepped_aside = false;
        Poll::Ready(Ok(()))
    }

    /// The index of the limiter whose slot is to be taken next.
    fn next_wanted(&mut self, has_waited: bool) -> Option<usize> {
        if let Some(queueing) = &self.queueing {
            return Some(queueing.at);
        }
        // While a store answered for one limiter, another may have been blocked.
        let may_be_stale = has_waited && self.limiters.len() > 1;
        self.limiters.iter_mut().position(|(_, permit)| {
            let permit = get_mut(permit);
            if let Some(stale) = permit.take_if(|it| may_be_stale && !it.is_usable()) {
                stale.give_back();
            }
            permit.is_none()
        })
    }

    /// Frees the unused slots of these limiters, held here or by an enclosing attempt.
    fn give_back_slots(&mut self) {
        for (limiter, permit) in &mut self.limiters {
            if let Some(permit) = get_mut(permit).take().or_else(|| take_over_slot(limiter)) {
                permit.give_back();
            }
        }
    }

    /// Undoes `poll_enter`, however far it got, for an attempt that will not be made now.
    pub(super) fn turn_back(&mut self) {
        (self.queueing, self.has_stepped_aside) = (None, true);
        for (_, permit) in &mut self.limiters {
            if let Some(permit) = get_mut(permit).take() {
                permit.give_back();
            }
        }
        self.leave(None);
    }

    /// Releases the slots, and reports `is_down` to the breakers unless it is `None`.
    pub(super) fn leave(&mut self, is_down: Option<bool>) {
        for (_, permit) in &mut self.limiters {
            *get_mut(permit) = None;
        }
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

impl Queueing {
    fn new(at: usize, entry: Entry) -> Self {
        Self {
            at,
            acquire: Acquire::new(entry),
            since: Stopwatch::start(),
            pause: Pause::default(),
        }
    }

    fn poll(
        &mut self,
        limiter: &Limiter,
        name: Name,
        deadline: Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Permit, KsefApiError>> {
        let polled = self.acquire.poll(limiter, WaitLimit::Deadline(deadline), Some(name), cx);
        match &polled {
            Poll::Pending => {
                self.pause.until(self.acquire.next_poll());
                frame::with(|frames| frames.note_queueing(limiter));
            }
            Poll::Ready(Ok(_)) => metrics::limiter_passed(name, self.since),
            Poll::Ready(Err(_)) => {}
        }
        polled.map_err(|refusal| no_slot(refusal.retry_after))
    }
}

/// The slot that an enclosing attempt took of this limiter, unless something has used it.
pub(super) fn take_over_slot(wanted: &Limiter) -> Option<Permit> {
    let permit = frame::with(|frames| {
        let held = frames.all().filter_map(frame::Frame::gates).flat_map(|gates| &gates.limiters);
        held.filter(|(limiter, _)| limiter.is(wanted)).find_map(|(_, permit)| lock(permit).take())
    })?;
    if permit.is_usable() {
        return Some(permit);
    }
    permit.give_back();
    None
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

fn no_slot(wait: Option<Duration>) -> KsefApiError {
    let refusal = |message| KsefApiError::new(ErrorKind::RateLimited, Delivery::HeldBack, message);
    match wait {
        Some(wait) => refusal("the limiter has no slot before the deadline").with_retry_after(wait),
        None => refusal("the limit is 0"),
    }
}
