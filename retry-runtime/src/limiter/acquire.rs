//! One caller's way through the line.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::queue::{Later, Refusal, Ticket, Turn, WaitLimit};
use super::store::{Answer, LeaseId};
use super::{Limiter, Permit};
use crate::alarm::Alarm;
use crate::telemetry::{Name, events};

/// A longer wait looks like a hang unless it is announced.
const LONG_WAIT: Duration = Duration::from_secs(10);

/// Allocates only if the caller has to wait. Dropping it leaves the line.
#[derive(Default)]
pub(crate) struct Acquire(Option<Box<Place>>);

struct Place {
    limiter: Limiter,
    ticket: Ticket,
    alarm: Alarm,
    /// Since when it has waited; `None` once the wait has been announced.
    unannounced_since: Option<Instant>,
    lease: Option<Lease>,
}

/// A slot asked of the shared store.
struct Lease {
    id: LeaseId,
    /// `None` once it is granted.
    answer: Option<Answer>,
}

impl Acquire {
    pub(crate) fn poll(
        &mut self,
        limiter: &Limiter,
        wait_limit: WaitLimit,
        name: Option<Name>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Permit, Refusal>> {
        let place = if let Some(place) = &mut self.0 {
            place
        } else {
            let now = Instant::now();
            let mut queue = limiter.queue();
            if limiter.store().is_none() && queue.is_open(now) {
                let slot = queue.slots.take(now);
                drop(queue);
                return Poll::Ready(Ok(Permit::new(limiter, slot, None)));
            }
            self.0.insert(Box::new(Place {
                ticket: queue.join(cx.waker(), wait_limit, now)?,
                limiter: limiter.clone(),
                alarm: Alarm::default(),
                unannounced_since: Some(now),
                lease: None,
            }))
        };
        let result = ready!(place.poll(wait_limit, name, cx));
        self.0 = None;
        Poll::Ready(result)
    }

    /// After a pending poll, the time by which this expects the next.
    pub(crate) fn next_poll(&self) -> Instant {
        // A store answers, or is given up on, well within a second.
        let soon = Instant::now() + Duration::from_secs(1);
        self.0.as_ref().and_then(|place| place.alarm.at()).map_or(soon, |at| at.max(soon))
    }
}

impl Place {
    fn poll(
        &mut self,
        wait_limit: WaitLimit,
        name: Option<Name>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Permit, Refusal>> {
        loop {
            let now = Instant::now();
            let mut queue = self.limiter.queue();
            let turn = queue.check(self.ticket, cx.waker(), wait_limit, now);
            let granted = self.lease.as_ref().is_some_and(|lease| lease.answer.is_none());
            if matches!(turn, Turn::Now) && (granted || self.limiter.store().is_none()) {
                let lease = self.lease.take().map(|lease| lease.id);
                return Poll::Ready(Ok(Permit::new(&self.limiter, queue.slots.take(now), lease)));
            }
            drop(queue);
            match turn {
                Turn::Now => ready!(self.poll_store(cx)),
                Turn::Later(later) => {
                    self.give_back_lease();
                    let Some(Later { soonest, check }) = later else {
                        return Poll::Pending;
                    };
                    if let Some(since) =
                        self.unannounced_since.take_if(|since| soonest - *since > LONG_WAIT)
                    {
                        events::long_wait(name, soonest - since);
                    }
                    ready!(self.alarm.poll(check, cx));
                }
                Turn::Refused(refusal) => return Poll::Ready(Err(refusal)),
            }
        }
    }

    /// Asks while still first in line: that keeps the order, and spends no local slot on waiting.
    fn poll_store(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let lease = self.lease.get_or_insert_with(|| {
            let (id, quota) = (rand::random(), self.limiter.quota());
            let answer = self.limiter.store().map(|store| store.take(id, &quota));
            Lease { id, answer }
        });
        if let Some(answer) = &mut lease.answer {
            let wait = ready!(answer.as_mut().poll(cx));
            lease.answer = None;
            if !wait.is_zero() {
                self.lease = None;
                self.limiter.queue().hold(wait, Instant::now());
            }
        }
        Poll::Ready(())
    }

    fn give_back_lease(&mut self) {
        if let (Some(lease), Some(store)) = (self.lease.take(), self.limiter.store()) {
            store.give_back(lease.id);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.give_back_lease();
        self.limiter.queue().leave(self.ticket);
    }
}
