//! The slots that an attempt or a request holds, and who may share them.
//!
//! A call takes a slot before its body runs. That slot serves the first request or inner call that
//! needs the same limiter, and is given back if it would stand unused in the way of other work.

use std::sync::Mutex;
use std::task::{Context, Poll};

use smallvec::SmallVec;
use tokio::time::Instant;

use super::frame::{self, Frame, Frames};
use super::mark::Mark;
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::limiter::{Counter, Entry, Limiter, Permit, Place, Refusal, WaitLimit};
use crate::plan::Kind;
use crate::sync::{get_mut, lock};
use crate::telemetry::Name;
use crate::telemetry::metrics::{self, Stopwatch};

#[derive(Default)]
pub(crate) struct Permits {
    /// Innermost first. A request or call inside the attempt may take a permit over.
    held: SmallVec<[(Limiter, Mutex<Option<Permit>>); 1]>,
    queueing: Option<Box<Queueing>>,
    /// It has had its slots, so it keeps its place before those that came later.
    has_stepped_aside: bool,
}

struct Queueing {
    /// The index of the limiter.
    at: usize,
    place: Place,
    since: Stopwatch,
    mark: Mark,
}

impl Permits {
    pub(crate) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(crate) fn limiters(&self) -> impl Iterator<Item = &Limiter> {
        self.held.iter().map(|(limiter, _)| limiter)
    }

    pub(crate) fn add(&mut self, limiter: Limiter) {
        if !self.limiters().any(|known| known.is(&limiter)) {
            self.held.push((limiter, Mutex::new(None)));
        }
    }

    /// Whether it has yet to join a line that it may have to wait in.
    pub(super) fn is_about_to_queue(&self) -> bool {
        !self.is_empty() && self.queueing.is_none()
    }

    /// Takes a slot of every limiter, but holds none while it waits for another. A held slot would
    /// lapse and count, and two requests could each hold what the other waits for.
    pub(super) fn poll_take(
        &mut self,
        name: Name,
        deadline: Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        let has_waited = self.queueing.is_some();
        while let Some(at) = self.next_wanted(has_waited) {
            let (limiter, permit) = &mut self.held[at];
            let Some(Queueing { place, since, mark, .. }) = self.queueing.as_deref_mut() else {
                let passed = |_: &_| metrics::limiter_passed(name, Stopwatch::default());
                *get_mut(permit) =
                    take_over(limiter).or_else(|| limiter.try_acquire().inspect(passed));
                if get_mut(permit).is_none() {
                    self.join_line(at, has_waited, deadline)?;
                }
                continue;
            };
            let Poll::Ready(taken) = place.poll(Some(name), cx) else {
                mark.wait_until(place.next_poll());
                announce_wait_for(limiter);
                if !place.has_room {
                    self.give_back();
                    self.limiters().filter_map(take_over).for_each(Permit::give_back);
                }
                return Poll::Pending;
            };
            let taken = taken.inspect(|_| metrics::limiter_passed(name, *since));
            self.queueing = None;
            *get_mut(permit) = Some(taken?);
        }
        self.has_stepped_aside = false;
        Poll::Ready(Ok(()))
    }

    fn join_line(
        &mut self,
        at: usize,
        comes_from_a_line: bool,
        deadline: Option<Instant>,
    ) -> Result<(), Refusal> {
        // What a token source sends goes first, since requests that have had their turn wait for it.
        let is_awaited = frame::with(|frames| frames.all().any(|it| it.plan.kind == Kind::Barrier));
        let entry =
            Entry { comes_from_a_line, has_stepped_aside: self.has_stepped_aside || is_awaited };
        let place = Place::join(&self.held[at].0, WaitLimit::Deadline(deadline), entry)?;
        self.queueing =
            Some(Queueing { at, place, since: Stopwatch::start(), mark: Mark::default() }.into());
        Ok(())
    }

    /// The index of the limiter whose slot is to be taken next.
    fn next_wanted(&mut self, has_waited: bool) -> Option<usize> {
        if let Some(queueing) = &self.queueing {
            return Some(queueing.at);
        }
        // While it waited for something else, a slot may have lapsed or been blocked.
        let may_be_stale = self.has_stepped_aside || (has_waited && self.held.len() > 1);
        self.permits().position(|permit| {
            if may_be_stale {
                *permit = permit.take().and_then(Permit::if_usable);
            }
            permit.is_none()
        })
    }

    /// Leaves any line, since nothing will be sent now.
    pub(super) fn step_aside(&mut self) {
        (self.queueing, self.has_stepped_aside) = (None, true);
    }

    /// Ends the slots, which then count for one more window.
    pub(super) fn spend(&mut self) {
        self.permits().for_each(|permit| *permit = None);
    }

    /// For a request that fails unsent. Handing its turn on would have the whole line fail at once.
    pub(crate) fn spend_if_others_wait(&mut self) {
        if self.limiters().any(Limiter::has_line) {
            self.spend();
        }
    }

    pub(crate) fn are_all_held(&mut self) -> bool {
        self.permits().all(|permit| permit.is_some())
    }

    pub(super) fn give_back(&mut self) {
        self.permits().filter_map(Option::take).for_each(Permit::give_back);
    }

    fn permits(&mut self) -> impl Iterator<Item = &mut Option<Permit>> {
        self.held.iter_mut().map(|(_, permit)| get_mut(permit))
    }
}

/// The limiters of enclosing calls that count a request to this host and port. A KSeF limiter says
/// which requests it `counts`. Any other is for the host of the attempt's first request.
pub(crate) fn inherited_limiters<'a>(
    frames: Frames<'a>,
    (host, port): (&str, Option<u16>),
    counts: impl Fn(Counter) -> bool,
) -> impl Iterator<Item = &'a Limiter> {
    let all = frames.governing().filter_map(|frame| Some((frame, frame.controls?)));
    let all = all.flat_map(|(frame, own)| own.permits.limiters().map(move |it| (frame, it)));
    let is_needed = move |(frame, limiter): &(&Frame<'_>, &Limiter)| {
        limiter.counter().map_or_else(|| frame.ledger().is_first_host(host, port), &counts)
    };
    all.filter(is_needed).map(|(_, limiter)| limiter)
}

/// The slot that an enclosing attempt took of this limiter, unless something has used it.
pub(super) fn take_over(wanted: &Limiter) -> Option<Permit> {
    let permit = frame::with(|frames| {
        let held = frames.all().filter_map(|it| it.controls).flat_map(|it| &it.permits.held);
        held.filter(|(limiter, _)| limiter.is(wanted)).find_map(|(_, permit)| lock(permit).take())
    })?;
    permit.if_usable()
}

/// Tells the shared runs and token fetches around a waiter which limiter holds them back.
fn announce_wait_for(limiter: &Limiter) {
    frame::with(|frames| {
        for run in
            frames.all().filter(|frame| matches!(frame.plan.kind, Kind::SharedRun | Kind::Barrier))
        {
            run.ledger().note_queueing(limiter);
        }
    });
}

pub(super) fn no_slot(Refusal { retry_after: wait }: Refusal) -> KsefApiError {
    let refusal = |message| KsefApiError::new(ErrorKind::RateLimited, Delivery::HeldBack, message);
    match wait {
        Some(wait) => refusal("the limiter has no slot before the deadline").with_retry_after(wait),
        None => refusal("the limit is 0"),
    }
}
