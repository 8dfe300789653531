//! The entry of a request or a wait in the ledger of every attempt that has polled it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use smallvec::SmallVec;
use tokio::time::{Instant, Sleep};

use super::frame;
use super::ledger::Ledger;
use crate::decide::Counts;
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::plan::Kind;

/// When a mark is dropped, what it has done stays in the ledgers, and what it was doing goes.
#[derive(Default)]
pub(crate) struct Mark {
    counts: Counts,
    /// Each with the `idempotent` under which it sees the mark.
    holders: SmallVec<[(Arc<Ledger>, Option<bool>); 1]>,
}

impl Mark {
    /// A mark that the enclosing attempts hold.
    pub(crate) fn new(counts: Counts) -> Self {
        let mut mark = Self { counts, holders: SmallVec::new() };
        mark.join();
        mark
    }

    /// Adds the mark to the attempts that are being polled. Call it once in each poll, since a
    /// future can be handed from one attempt to another.
    pub(crate) fn join(&mut self) {
        frame::with(|frames| {
            let known = self.holders.len();
            for (at, (frame, idempotent)) in frames.with_idempotent().enumerate() {
                // Unless the future has moved, the first one tried is the one.
                let (before, from_here) = self.holders[..known].split_at(at.min(known));
                let mut holders = from_here.iter().chain(before);
                if !frame.with_ledger(|own| holders.any(|(it, _)| Arc::ptr_eq(it, own))) {
                    let ledger = frame.ledger();
                    ledger.recount(Counts::default(), self.counts.under(idempotent), None);
                    self.holders.push((ledger, idempotent));
                }
            }
        });
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    /// While the counts are busy, no attempt times out before `due`, polled or not.
    pub(crate) fn set(&mut self, counts: Counts, due: Option<Instant>) {
        for (ledger, said) in &self.holders {
            ledger.recount(self.counts.under(*said), counts.under(*said), due);
        }
        self.counts = counts;
    }

    /// Call it whenever a wait is pending, with the time by which it will be polled again.
    pub(crate) fn wait_until(&mut self, next_poll: Instant) {
        self.join();
        self.set(Counts { waiting: 1, ..self.counts }, Some(next_poll));
    }

    /// Polls the wait between two attempts or checks.
    pub(crate) fn poll_wait(
        &mut self,
        mut sleep: Pin<&mut Sleep>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let polled = sleep.as_mut().poll(cx);
        if polled.is_pending() {
            self.wait_until(sleep.deadline());
        }
        polled
    }

    pub(crate) fn ledgers(&self) -> impl Iterator<Item = &Ledger> {
        self.holders.iter().map(|(ledger, _)| &**ledger)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if self.counts.running > 0 || self.counts.is_busy() {
            self.set(self.counts.at_rest(), None);
        }
    }
}

/// Refuses a write inside a shared run that was taken over after an earlier runner had written.
pub(crate) fn admit_write(is_write: bool) -> Result<(), KsefApiError> {
    const MESSAGE: &str = "the caller that ran this shared work was dropped after a write";
    frame::with(|frames| {
        let said = || frames.with_idempotent().last().and_then(|(_, said)| said);
        let mut runs = frames.all().filter(|frame| frame.plan.kind == Kind::SharedRun);
        if runs.any(|run| run.ledger().is_sealed()) && said().map_or(is_write, |it| !it) {
            return Err(
                KsefApiError::new(ErrorKind::Cancelled, Delivery::HeldBack, MESSAGE).of_write()
            );
        }
        Ok(())
    })
}
