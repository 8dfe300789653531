//! The attempts that are being polled, innermost first, in a thread-local.
//!
//! A call that merely shares its task with an attempt is polled outside that attempt's frame, so
//! the two never see each other.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use tokio::time::Instant;

use super::controls::Controls;
use super::ledger::Ledger;
use super::tries::Tries;
use crate::decide;
use crate::error::{KsefApiError, Report};
use crate::plan::{Kind, Plan};

thread_local!(static INNERMOST: Cell<*const ()> = const { Cell::new(ptr::null()) });

/// A read-only view of an attempt, for the length of one poll.
pub(crate) struct Frame<'a> {
    pub(crate) plan: &'a Plan,
    tries: &'a Cell<Option<Box<Tries>>>,
    pub(crate) controls: Option<&'a Controls>,
    parent: Option<&'a Frame<'a>>,
}

/// Runs `poll` inside an attempt.
#[inline]
pub(crate) fn enter<T>(
    plan: &Plan,
    tries: &mut Option<Box<Tries>>,
    controls: Option<&Controls>,
    poll: impl FnOnce() -> T,
) -> T {
    struct Restore(*const ());

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            INNERMOST.set(self.0);
        }
    }

    with(|Frames(parent)| {
        let frame = Frame { plan, tries: Cell::from_mut(tries), controls, parent };
        let _even_on_panic = Restore(INNERMOST.replace(ptr::from_ref(&frame).cast()));
        poll()
    })
}

// This is what the `scoped-tls` crate does. That crate cannot hold a type with a lifetime, and
// its key is not inlined into other crates, which would double the cost of a successful call.
#[inline]
#[expect(unsafe_code)]
pub(crate) fn with<T>(f: impl FnOnce(Frames<'_>) -> T) -> T {
    // SAFETY: only `enter` sets the pointer, and it restores the old one before its `Frame` goes.
    // So the pointer is null, or points to a `Frame` on this thread's stack that outlasts `f`.
    // `f` must accept any lifetimes, so it can neither keep the reference nor store one in it.
    f(Frames(unsafe { INNERMOST.get().cast::<Frame<'_>>().as_ref() }))
}

/// The number, from 1, of the running attempt of the innermost annotated function or
/// [`with_http_retry`](crate::with_http_retry). `None` outside any, as in a spawned task.
#[must_use]
pub fn current_attempt() -> Option<u32> {
    with(|frames| Some(frames.all().find(|it| it.plan.kind == Kind::Call)?.attempt()))
}

/// The deadline of the attempts around the running code.
pub(crate) fn deadline() -> Option<Instant> {
    with(|frames| frames.bounding().find_map(|frame| frame.controls)?.deadline)
}

/// Hands a report to the attempts around the running code.
pub(crate) fn send_up(report: Report) {
    with(|frames| {
        frames.all().fold(report, |report, frame| {
            frame.ledger().note(&report, frame.plan.kind == Kind::Call && !frame.plan.starts_over);
            decide::heard_beyond(frame.plan, report)
        });
    });
}

#[derive(Clone, Copy)]
pub(crate) struct Frames<'a>(Option<&'a Frame<'a>>);

impl<'a> Frames<'a> {
    pub(crate) fn all(self) -> impl Iterator<Item = &'a Frame<'a>> {
        std::iter::successors(self.0, |frame| frame.parent)
    }

    /// The attempts whose timing and limiters apply here.
    pub(crate) fn governing(self) -> impl Iterator<Item = &'a Frame<'a>> {
        self.all().take_while(|frame| frame.plan.kind != Kind::Barrier)
    }

    /// The attempts whose deadline applies here. Other callers of a shared run may have more time.
    pub(crate) fn bounding(self) -> impl Iterator<Item = &'a Frame<'a>> {
        self.all().take_while(|frame| frame.plan.kind != Kind::SharedRun)
    }

    pub(crate) fn innermost_call(self) -> Option<&'a Frame<'a>> {
        self.governing().find(|frame| frame.plan.kind == Kind::Call)
    }

    /// Each attempt, with the `idempotent` of the outermost call that sets it from here up to there.
    pub(crate) fn with_idempotent(self) -> impl Iterator<Item = (&'a Frame<'a>, Option<bool>)> {
        self.all().scan(None, |said, frame| {
            *said = frame.plan.idempotent.or(*said);
            Some((frame, *said))
        })
    }
}

impl Frame<'_> {
    pub(crate) fn attempt(&self) -> u32 {
        self.with_tries(|tries| tries.as_deref().map_or(0, Tries::failed).saturating_add(1))
    }

    pub(crate) fn last_error(&self) -> Option<KsefApiError> {
        self.with_tries(|tries| tries.as_ref()?.last_error())
    }

    /// Made on first use, so that an attempt with nothing to note allocates nothing.
    pub(crate) fn with_ledger<T>(&self, f: impl FnOnce(&Arc<Ledger>) -> T) -> T {
        self.with_tries(|tries| f(tries.get_or_insert_default().ledger.get_or_insert_default()))
    }

    pub(crate) fn ledger(&self) -> Arc<Ledger> {
        self.with_ledger(Arc::clone)
    }

    fn with_tries<T>(&self, f: impl FnOnce(&mut Option<Box<Tries>>) -> T) -> T {
        let mut tries = self.tries.take();
        let output = f(&mut tries);
        self.tries.set(tries);
        output
    }
}
