//! Runs a request as a `Call` of its own, and reports what it does to the enclosing calls.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::target::{Safety, Target};
use crate::alarm::Alarm;
use crate::breaker::Breaker;
use crate::call::frame::{self, Frame, Frames};
use crate::call::{Call, Controls, Ending, Ledger, Mark, Retry, Spent, admit_write};
use crate::decide::{self, Counts, Enclosing, Resend, Retrier};
use crate::error::{Classify, Delivery, Failure, Flag, KsefApiError};
use crate::ksef::route::Route;
use crate::plan::{Plan, Role};
use crate::policy::RetryPolicy;
use crate::telemetry::{Name, Outcome};

pub(super) struct Flight {
    call: Call<Plan, Controls>,
    mark: Mark,
    safety: Safety,
    is_redeem: bool,
    is_always_in_place: bool,
    /// The request has a breaker that no enclosing call has.
    has_own_breaker: bool,
    /// The attempt under whose timing it has been retried in place.
    retried_in: Option<(Arc<Ledger>, usize)>,
}

impl Flight {
    pub(super) fn new(
        plan: Plan,
        controls: Controls,
        target: &Target,
        is_always_in_place: bool,
    ) -> Self {
        let running = (!target.is_anonymous()).into();
        let has_own_breaker = controls.breakers().any(|own| {
            let is_own = |breaker: &Breaker| breaker.id() == own.id();
            frame::with(|frames| !frames.all().flat_map(Frame::breakers).any(is_own))
        });
        Self {
            has_own_breaker,
            call: Call::new(plan, controls),
            mark: Mark::new(Counts { running, ..Counts::default() }),
            safety: target.safety,
            is_redeem: target.route.is_some_and(Route::is_redeem),
            is_always_in_place,
            retried_in: None,
        }
    }

    pub(super) fn name(&self) -> Name {
        self.call.plan.name
    }

    /// Waits out the backoff, and takes a slot.
    pub(super) async fn admit(&mut self) -> Ending<()> {
        poll_fn(|cx| {
            admit_write(self.safety == Safety::Write)?;
            self.call.poll_admission(cx)
        })
        .await
    }

    /// Gives the slots back and waits for `other`, a token fetch that may need them. The deadline
    /// applies during the wait, but attempt timeouts are paused.
    pub(super) async fn step_aside<T>(&mut self, other: impl Future<Output = T>) -> Ending<T> {
        const TICK: Duration = Duration::from_secs(60);
        self.call.controls.turn_back();
        let (mut other, mut pause, mut alarm) = (pin!(other), Mark::default(), Alarm::default());
        poll_fn(|cx| {
            if let Poll::Ready(output) = other.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            // A pause has to be renewed, to show that the waiter is still being polled.
            let tick = Instant::now() + TICK;
            _ = alarm.poll_urgent(tick, cx);
            pause.wait_until(tick);
            self.call.poll_cutoff(cx).map(Err)
        })
        .await
    }

    /// Runs a step of the exchange with the server.
    pub(super) fn drive<T>(
        &mut self,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<Ending<T>>,
    ) -> impl Future<Output = Ending<T>> {
        poll_fn(move |cx| {
            self.mark.join();
            match self.call.poll_body(|| step(cx)) {
                Poll::Pending => self.call.poll_cutoff(cx).map(Err),
                ready @ Poll::Ready(_) => ready,
            }
        })
    }

    /// Marks the request as sent before it goes out, so that the mark stands if the future is
    /// dropped. Gives the earlier counts, to pass to `mark_answered` and `mark_ended`.
    pub(super) fn mark_sent(&mut self, due: Option<Instant>) -> Counts {
        let mut before = self.mark.counts();
        before.sends += 1;
        let doubt = Counts::in_doubt(self.safety == Safety::Write);
        self.mark.join();
        self.mark.set_until(
            Counts { running: before.running, in_flight: 1, sends: before.sends, ..doubt },
            due,
        );
        before
    }

    /// Takes the mark back as soon as the status shows a refusal, however slow its body is.
    pub(super) fn mark_answered(&mut self, before: Counts, delivery: Delivery) {
        if delivery.had_no_effect() {
            self.mark.set(Counts { in_flight: 1, ..before });
        }
    }

    /// Records how a sending ended, and says whether a write may have taken effect.
    pub(super) fn mark_ended(
        &mut self,
        before: Counts,
        delivery: Delivery,
        has_worked: bool,
    ) -> bool {
        let mut counts = before;
        if !delivery.had_no_effect() {
            counts.reached = 1;
            counts.writes = (self.safety == Safety::Write).into();
            counts.maybe_processed |=
                u32::from(self.safety != Safety::Read || delivery == Delivery::Unknown);
        }
        if has_worked {
            (counts.worked, counts.running) = (counts.running, 0);
        }
        self.mark.set(counts);
        counts.writes > 0
    }

    pub(super) fn succeeded(&mut self) {
        self.call.settling().succeeded();
    }

    /// Ends a sending without counting it as an attempt, as after a 401 that renews the token.
    pub(super) fn start_over(&mut self) {
        self.call.controls.leave(Some(false));
    }

    /// Gives the retry that follows a failure, if one does.
    pub(super) fn retry_or_end(
        &mut self,
        error: &KsefApiError,
        can_go_again: bool,
    ) -> Option<Retry> {
        if self.mark.counts().maybe_processed > 0 {
            error.inner().raise(Flag::MaybeProcessed);
        }
        let failure = error.classify();
        let stays_in_place = self.retried_in.is_some() || self.is_always_in_place;
        let resend = Resend { has_copy: can_go_again, is_redeem: self.is_redeem, stays_in_place };
        if self.call.plan.role == Role::LoneRequest {
            return self.retry(&failure, resend.is_possible()).ok();
        }
        frame::with(|frames| match self.retrier(&frames, &failure, resend) {
            Retrier::Request(depth) => {
                self.take_on_timing(&frames, depth, &failure);
                let retry = self.retry(&failure, can_go_again);
                retry.inspect_err(|&outcome| self.forbid_rerun(&frames, &failure, outcome)).ok()
            }
            Retrier::Call(depth) => {
                self.leave_to_call(&frames, frames.governing().nth(depth)?, depth, &failure);
                None
            }
            Retrier::Nobody => {
                // The policy only decides how long a 429 without `Retry-After` blocks the limiter.
                self.call.plan.policy =
                    frames.innermost_call().map_or(RetryPolicy::ONCE, |it| it.plan.policy);
                if self.retry(&failure, false) != Err(Outcome::Permanent) {
                    self.forbid_rerun(&frames, &failure, Outcome::Exhausted);
                }
                None
            }
        })
    }

    /// The error with which the request ends when it is not let in.
    pub(super) fn end_unadmitted(&mut self, refusal: KsefApiError) -> KsefApiError {
        let outcome = decide::outcome_of(&refusal.classify());
        let is_first = self.call.attempts() == 0;
        let error = self.call.settling().end_unadmitted(refusal);
        frame::with(|frames| {
            if !is_first {
                self.forbid_rerun(&frames, &error.classify(), outcome);
                return error;
            }
            // If the call is running its body again for this request, it has a real error to give.
            let call = frames.innermost_call().filter(|call| call.ledger().counts().sends == 0);
            let Some(last) = call.and_then(Frame::last_error) else {
                return error;
            };
            let depth = frames.all().take_while(|it| !it.plan.role.is_call()).count();
            frames.note_gave_up(Some(outcome), depth + 1, true);
            for flag in [Flag::GivenUp, Flag::HasBlocked, Flag::IsCounted] {
                last.inner().raise(flag);
            }
            last
        })
    }

    fn retrier(&self, frames: &Frames<'_>, failure: &Failure, resend: Resend) -> Retrier {
        let attempts = frames.governing().map(|frame| Enclosing {
            plan: frame.plan,
            holds_this_write: self.mark.is_write_in(frame),
            has_progress: frame.ledger().shows_progress(frame.plan, self.mark.counts().running),
        });
        decide::retrier(failure, resend, attempts)
    }

    /// Takes on the timing of the call at `depth`, and the breakers up to there.
    fn take_on_timing(&mut self, frames: &Frames<'_>, depth: usize, failure: &Failure) {
        for frame in frames.governing().take(depth + 1) {
            for breaker in frame.breakers() {
                self.call.controls.gates_mut().add_breaker_late(breaker);
            }
        }
        if let Some(call) = frames.governing().nth(depth) {
            self.borrow_plan(call, failure);
            self.retried_in = Some((call.ledger(), depth));
        }
    }

    fn borrow_plan(&mut self, call: &Frame<'_>, failure: &Failure) {
        let is_paced = call.limiters().next().is_some();
        self.call.plan = Plan {
            role: Role::Request,
            starts_over: false,
            resumes: true,
            name: self.call.plan.name,
            policy: if is_paced { call.plan.policy.uncapped() } else { call.plan.policy },
            // A write gets here only if that call would retry it, which means it has vouched for
            // it.
            idempotent: failure.from_write.then_some(true),
            ..call.plan.clone()
        };
    }

    /// Leaves the failure to the loop of `call`.
    fn leave_to_call(
        &mut self,
        frames: &Frames<'_>,
        call: &Frame<'_>,
        depth: usize,
        failure: &Failure,
    ) {
        self.borrow_plan(call, failure);
        // The body has gone on after whatever an inner call gave up on.
        call.ledger().note_spent(None);
        if let Some(outcome) = self.call.settling().leave_to_call(failure, call.earlier_attempts())
        {
            frames.note_gave_up(Some(outcome), depth + 1, outcome != Outcome::Deadline);
        }
        if !self.is_redeem {
            self.tell_body_gets_failure(frames);
        }
    }

    fn tell_body_gets_failure(&mut self, frames: &Frames<'_>) {
        self.mark.set(Counts { running: 0, ..self.mark.counts() });
        frames.note_failed_request();
    }

    fn retry(&mut self, failure: &Failure, can_go_again: bool) -> Result<Retry, Outcome> {
        let mut settling = self.call.settling();
        let outcome = match settling.judge(failure) {
            Ok(retry) if can_go_again => {
                settling.wait(failure, retry);
                return Ok(retry);
            }
            Ok(_) => Outcome::Exhausted,
            Err(outcome) => outcome,
        };
        settling.end(failure, outcome);
        Err(outcome)
    }

    /// Keeps the call that lent its timing from running its body again for this failure.
    fn forbid_rerun(&mut self, frames: &Frames<'_>, failure: &Failure, outcome: Outcome) {
        if let Some((attempt, depth)) = &self.retried_in {
            let attempts = self.call.attempts();
            let spent = (attempts > 1).then_some(Spent { attempts, status: failure.status });
            attempt.note_spent(spent);
            let has_given_up = decide::is_given_up(&self.call.plan, failure, attempts, outcome);
            frames.note_gave_up(Some(outcome), depth + 1, has_given_up);
            // The request has blocked its own limiters. Keep its 429 from blocking an enclosing
            // call's limiter, which does not count this request.
            failure.raise(Flag::HasBlocked);
            frames.note_blocked();
        }
        self.tell_body_gets_failure(frames);
    }
}

impl Drop for Flight {
    /// A hang that an enclosing call has cut off must count against the adapter's breaker too.
    fn drop(&mut self) {
        if self.has_own_breaker && self.mark.counts().in_flight > 0 && self.mark.is_timed_out() {
            self.call.controls.leave(Some(true));
        }
    }
}
