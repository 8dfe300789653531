//! The write guard: a request's entry in the ledger of every attempt that has polled it.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::frame::{self, Frame, Frames};
use super::ledger::Ledger;
use crate::decide::Counts;
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::plan::Role;

/// One request's share of the counts of the attempts that polled it. When the mark is dropped its
/// counts stay in their ledgers, except `running` and `in_flight`.
#[derive(Default)]
pub(crate) struct Mark {
    counts: Counts,
    holders: SmallVec<[Holder; 2]>,
}

struct Holder {
    ledger: Arc<Ledger>,
    /// The `idempotent` option of the outermost call that sets it, from the request up to this
    /// attempt.
    idempotent: Option<bool>,
    has_timeout: bool,
}

impl Mark {
    /// A mark that the enclosing attempts hold.
    pub(crate) fn new(counts: Counts) -> Self {
        let mut mark = Self { counts, holders: SmallVec::new() };
        mark.join();
        mark
    }

    /// Adds the mark to the attempts that are being polled. Call it on each poll, since a future
    /// can be handed from one attempt to another.
    pub(crate) fn join(&mut self) {
        frame::with(|frames| {
            for (frame, idempotent) in with_idempotence(&frames) {
                if !self.holders.iter().any(|holder| frame.has(&holder.ledger)) {
                    // The timeouts of a shared run's followers go by its clock.
                    let has_timeout = frame.plan.policy.attempt_timeout().is_some()
                        || frame.plan.role == Role::SharedRun;
                    let holder = Holder { ledger: frame.ledger(), idempotent, has_timeout };
                    holder.replace(Counts::default(), self.counts, None);
                    self.holders.push(holder);
                }
            }
        });
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    pub(crate) fn set(&mut self, counts: Counts) {
        self.set_until(counts, None);
    }

    /// Sets counts that keep the attempts from timing out until `due`, polled or not.
    pub(crate) fn set_until(&mut self, counts: Counts, due: Option<Instant>) {
        for holder in &self.holders {
            holder.replace(self.counts, counts, due);
        }
        self.counts = counts;
    }

    /// Call it whenever a wait is pending, with the time by which it will be polled again.
    pub(crate) fn wait_until(&mut self, next_poll: Instant) {
        self.join();
        self.set_until(Counts { waiting: 1, ..self.counts }, Some(next_poll));
    }

    /// Whether `frame` counts this as a write that may have taken effect.
    pub(crate) fn is_write_in(&self, frame: &Frame<'_>) -> bool {
        let holder = self.holders.iter().find(|holder| frame.has(&holder.ledger));
        self.counts.under(holder.and_then(|holder| holder.idempotent)).writes > 0
    }

    /// Whether an attempt that holds it has run out of time.
    pub(crate) fn is_timed_out(&self) -> bool {
        self.holders.iter().any(|holder| holder.ledger.is_timed_out())
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if self.counts.running + self.counts.in_flight + self.counts.waiting > 0 {
            self.set(Counts { running: 0, in_flight: 0, waiting: 0, ..self.counts });
        }
    }
}

impl Holder {
    fn replace(&self, old: Counts, new: Counts, due: Option<Instant>) {
        let is_busy = old.in_flight + old.waiting + new.in_flight + new.waiting > 0;
        let until = (self.has_timeout && is_busy).then(|| due.unwrap_or_else(Instant::now));
        self.ledger.recount(old.under(self.idempotent), new.under(self.idempotent), until);
    }
}

fn with_idempotence<'a>(
    frames: &Frames<'a>,
) -> impl Iterator<Item = (&'a Frame<'a>, Option<bool>)> {
    frames.all().scan(None, |said, frame| {
        *said = frame.plan.idempotent.or(*said);
        Some((frame, *said))
    })
}

/// Refuses a write inside a shared run that was taken over after an earlier runner had written.
pub(crate) fn admit_write(is_write: bool) -> Result<(), KsefApiError> {
    let is_refused = frame::with(|frames| {
        frames.all().any(|it| it.plan.role == Role::SharedRun && it.ledger().is_sealed())
            && with_idempotence(&frames)
                .last()
                .and_then(|(_, said)| said)
                .map_or(is_write, |it| !it)
    });
    let message =
        "the caller that ran this shared work was dropped after a write, so none is sent again";
    let refusal =
        || KsefApiError::new(ErrorKind::Cancelled, Delivery::HeldBack, message).of_write();
    if is_refused { Err(refusal()) } else { Ok(()) }
}
