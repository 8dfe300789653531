//! The library's one thread-local: the attempts that are being polled, innermost first.
//!
//! A call that merely shares its task with an attempt is polled outside that attempt's frame, so
//! the two never see each other.

use std::cell::Cell;
use std::sync::Arc;
use std::{iter, ptr};

use tokio::time::Instant;

use super::controls::Controls;
use super::gates::Gates;
use super::ledger::Ledger;
use super::memory::Memory;
use crate::breaker::Breaker;
use crate::error::KsefApiError;
use crate::limiter::Limiter;
use crate::plan::{Plan, Role};

thread_local!(static INNERMOST: Cell<*const ()> = const { Cell::new(ptr::null()) });

/// An attempt, for the length of one poll.
pub(crate) struct Frame<'a> {
    pub(crate) plan: &'a Plan,
    memory: &'a Cell<Option<Box<Memory>>>,
    pub(super) controls: Option<&'a Controls>,
    parent: Option<&'a Frame<'a>>,
}

/// Runs `poll` inside an attempt.
#[inline]
pub(super) fn enter<T>(
    plan: &Plan,
    memory: &mut Option<Box<Memory>>,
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

    with_innermost(|parent| {
        let frame = Frame { plan, memory: Cell::from_mut(memory), controls, parent };
        let _even_on_panic = Restore(INNERMOST.replace(ptr::from_ref(&frame).cast()));
        poll()
    })
}

// This is what the `scoped-tls` crate does. That crate cannot hold a type with a lifetime, and
// its key is not inlined into other crates, which would double the cost of a successful call.
#[inline]
#[expect(unsafe_code)]
fn with_innermost<T>(f: impl FnOnce(Option<&Frame<'_>>) -> T) -> T {
    // SAFETY: only `enter` sets the pointer, and it restores the old one before its `Frame` goes.
    // So the pointer is null, or points to a `Frame` in a frame of this thread that outlasts `f`.
    // `f` must accept any lifetimes, so it can neither keep the reference nor store one in it.
    f(unsafe { INNERMOST.get().cast::<Frame<'_>>().as_ref() })
}

/// The attempts around the running code, innermost first.
#[derive(Clone)]
pub(crate) struct Frames<'a>(Option<&'a Frame<'a>>);

pub(crate) fn with<T>(f: impl FnOnce(Frames<'_>) -> T) -> T {
    with_innermost(|innermost| f(Frames(innermost)))
}

impl<'a> Frames<'a> {
    pub(crate) fn all(&self) -> impl Iterator<Item = &'a Frame<'a>> + use<'a> {
        iter::successors(self.0, |frame| frame.parent)
    }

    /// The attempts whose timing and limiters apply here. The list stops at an enclosing request or
    /// token fetch: what a middleware or a token source sends is independent of the caller.
    pub(crate) fn governing(&self) -> impl Iterator<Item = &'a Frame<'a>> + use<'a> {
        self.all().take_while(|frame| {
            !frame.plan.role.is_request() && frame.plan.role != Role::TokenFetch
        })
    }

    pub(crate) fn innermost_call(&self) -> Option<&'a Frame<'a>> {
        self.governing().find(|frame| frame.plan.role.is_call())
    }
}

/// The deadline of the attempts around the running code.
pub(crate) fn deadline() -> Option<Instant> {
    with(|frames| {
        // A shared run does not inherit its runner's deadline: other callers may have more time.
        let mut bounding = frames.all().take_while(|frame| frame.plan.role != Role::SharedRun);
        bounding.find_map(|frame| frame.controls)?.deadline()
    })
}

/// Whether a call around the running code has `deadline_ms`.
pub(crate) fn is_deadline_set() -> bool {
    with(|frames| {
        let mut bounding =
            frames.governing().take_while(|frame| frame.plan.role != Role::SharedRun);
        bounding.any(|frame| frame.plan.policy.deadline().is_some())
    })
}

impl Frame<'_> {
    /// The attempt's ledger. Made on first use, so that an attempt with nothing to note allocates
    /// nothing.
    pub(crate) fn ledger(&self) -> Arc<Ledger> {
        self.remember(|memory| memory.ledger.get_or_insert_default().clone())
    }

    /// Whether `ledger` is this attempt's.
    pub(super) fn has(&self, ledger: &Arc<Ledger>) -> bool {
        self.remember(|memory| memory.ledger.as_ref().is_some_and(|own| Arc::ptr_eq(own, ledger)))
    }

    pub(crate) fn limiters(&self) -> impl Iterator<Item = &Limiter> {
        self.gates().into_iter().flat_map(Gates::limiters)
    }

    pub(crate) fn breakers(&self) -> impl Iterator<Item = &Breaker> {
        self.gates().into_iter().flat_map(Gates::breakers)
    }

    pub(super) fn gates(&self) -> Option<&Gates> {
        self.controls?.gates()
    }

    /// How many attempts of this call have failed.
    pub(crate) fn earlier_attempts(&self) -> u32 {
        self.remember(|memory| memory.attempts)
    }

    pub(crate) fn last_error(&self) -> Option<KsefApiError> {
        self.remember(|memory| memory.last_error.clone())
    }

    fn remember<T>(&self, f: impl FnOnce(&mut Memory) -> T) -> T {
        let mut memory = self.memory.take().unwrap_or_default();
        let output = f(&mut memory);
        self.memory.set(Some(memory));
        output
    }
}
