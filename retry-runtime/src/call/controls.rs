//! What can hold a call back or cut it off: a deadline, a timeout, a limiter, a breaker.

use std::task::{Context, Poll, ready};

use tokio::time::Instant;

use super::frame;
use super::gates::Gates;
use super::ledger::Ledger;
use super::memory::Lazy;
use crate::alarm::Alarm;
use crate::breaker::Breaker;
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::plan::Plan;

#[doc(hidden)]
#[derive(Default)]
pub struct Controls {
    stage: Stage,
    /// The call's own deadline, or an enclosing call's if that comes first.
    deadline: Option<Instant>,
    /// For a request, whether `deadline` is its adapter's, which nobody else watches.
    has_own_deadline: bool,
    alarm: Alarm,
    gates: Option<Box<Gates>>,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    New,
    BetweenAttempts,
    /// With the attempt's start, if it has a timeout.
    Running(Option<Instant>),
}

/// Controls, or their absence. Where they are known to be absent, all code for them compiles away.
#[doc(hidden)]
pub trait MaybeControls {
    fn get(&mut self) -> Option<&mut Controls>;
}

#[doc(hidden)]
pub struct NoControls;

impl MaybeControls for NoControls {
    #[inline]
    fn get(&mut self) -> Option<&mut Controls> {
        None
    }
}

impl MaybeControls for Controls {
    #[inline]
    fn get(&mut self) -> Option<&mut Controls> {
        Some(self)
    }
}

impl MaybeControls for Lazy<Controls> {
    #[inline]
    fn get(&mut self) -> Option<&mut Controls> {
        self.as_deref_mut()
    }
}

impl Controls {
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(super) fn has_own_deadline(&self) -> bool {
        self.has_own_deadline
    }

    pub(crate) fn gates(&self) -> Option<&Gates> {
        self.gates.as_deref()
    }

    pub(crate) fn breakers(&self) -> impl Iterator<Item = &Breaker> {
        self.gates().into_iter().flat_map(Gates::breakers)
    }

    pub(crate) fn gates_mut(&mut self) -> &mut Gates {
        self.gates.get_or_insert_default()
    }

    /// Controls whose only part is this deadline.
    pub(crate) fn until(deadline: Instant) -> Self {
        Self { stage: Stage::Running(None), deadline: Some(deadline), ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running(_))
    }

    /// Lets an attempt in, or gives the error with which the call ends.
    pub(super) fn poll_admission(
        &mut self,
        plan: &Plan,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), KsefApiError>> {
        let inherited = match self.stage {
            Stage::New => {
                let own = plan.policy.deadline().map(|allowed| Instant::now() + allowed);
                let inherited = frame::deadline();
                self.has_own_deadline = own.is_some_and(|own| inherited.is_none_or(|it| own < it));
                self.deadline = own.into_iter().chain(inherited).min();
                self.stage = Stage::BetweenAttempts;
                inherited
            }
            _ => self.deadline,
        };
        if inherited.is_some_and(|deadline| deadline <= Instant::now()) {
            return Poll::Ready(Err(self.interruption(ErrorKind::DeadlineExceeded)));
        }
        if let Some(gates) = &mut self.gates {
            match gates.poll_enter(plan.name, self.deadline, cx) {
                Poll::Ready(entered) => entered?,
                Poll::Pending => return self.poll_cutoff(plan, None, cx).map(Err),
            }
        }
        // A request has a timer of its own, which also knows about bodies.
        let is_timed = plan.policy.attempt_timeout().is_some() && !plan.role.is_request();
        self.stage = Stage::Running(is_timed.then(Instant::now));
        Poll::Ready(Ok(()))
    }

    /// Ready once the deadline has come or the running attempt has timed out.
    pub(super) fn poll_cutoff(
        &mut self,
        plan: &Plan,
        ledger: Option<&Ledger>,
        cx: &mut Context<'_>,
    ) -> Poll<KsefApiError> {
        // A request inside a call does not watch the deadline: that call does, and drops it.
        let deadline = self.deadline.filter(|_| !plan.role.is_request() || self.has_own_deadline);
        let cutoffs = [
            (deadline, ErrorKind::DeadlineExceeded),
            (self.timeout(plan, ledger), ErrorKind::Timeout),
        ];
        let set = cutoffs.into_iter().filter_map(|(at, kind)| Some((at?, kind)));
        let Some((at, kind)) = set.min_by_key(|&(at, _)| at) else {
            return Poll::Pending;
        };
        ready!(self.alarm.poll_urgent(at, cx));
        ledger.inspect(|ledger| ledger.note_timeout());
        Poll::Ready(self.interruption(kind))
    }

    fn timeout(&self, plan: &Plan, ledger: Option<&Ledger>) -> Option<Instant> {
        let (Stage::Running(Some(started)), Some(allowed)) =
            (self.stage, plan.policy.attempt_timeout())
        else {
            return None;
        };
        Some(ledger.map_or(started + allowed, |ledger| ledger.timeout(started, allowed)))
    }

    /// Ends the attempt. `is_down` goes to the breakers; `None` means that it showed nothing.
    #[inline]
    pub(crate) fn leave(&mut self, is_down: Option<bool>) {
        self.stage = Stage::BetweenAttempts;
        if let Some(gates) = &mut self.gates {
            gates.leave(is_down);
        }
    }

    /// Frees what was taken for an attempt that will not be made.
    pub(crate) fn turn_back(&mut self) {
        self.stage = Stage::BetweenAttempts;
        if let Some(gates) = &mut self.gates {
            gates.turn_back();
        }
    }

    /// Frees the timer for the wait between attempts, which always ends before the deadline.
    pub(super) fn disarm(&mut self) {
        self.alarm = Alarm::default();
    }

    #[cold]
    pub(super) fn interruption(&self, kind: ErrorKind) -> KsefApiError {
        if self.is_running() {
            KsefApiError::new(kind, Delivery::Unknown, "the running attempt was dropped")
        } else {
            KsefApiError::new(kind, Delivery::HeldBack, "no attempt was running")
        }
    }
}
