//! The write guard: a request's entry in the ledger of every attempt that has polled it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::frame::{self, Frame, Frames};
use super::ledger::Ledger;
use crate::decide::Counts;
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
                    holder.replace(Counts::default(), self.counts);
                    self.holders.push(holder);
                }
            }
        });
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    pub(crate) fn set(&mut self, counts: Counts) {
        for holder in &self.holders {
            holder.replace(self.counts, counts);
        }
        self.counts = counts;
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
        if self.counts.running + self.counts.in_flight > 0 {
            self.set(Counts { running: 0, in_flight: 0, ..self.counts });
        }
    }
}

impl Holder {
    fn replace(&self, old: Counts, new: Counts) {
        self.ledger.recount(
            old.under(self.idempotent),
            new.under(self.idempotent),
            self.has_timeout,
        );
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
