//! One request among the attempts around it: admitted, marked, charged, and repeated or reported.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::options::{Options, ReadMode};
use super::target::{self, Safety, Target};
use super::timer::Timer;
use super::transport::{Head, Transport};
use crate::alarm::Alarm;
use crate::breaker::Breaker;
use crate::call::frame::{self, Frames};
use crate::call::{Controls, Ending, Inside, Mark, Retry, Tries, admit_write, inherited_limiters};
use crate::decide::{self, Counts, Enclosing, Resend, Retrier, Situation};
use crate::error::{Classify, Delivery, ErrorKind, Failure, KsefApiError, Report, Veto};
use crate::lazy::Lazy;
use crate::limiter::Limiter;
use crate::outcome::Outcome;
use crate::plan::{Kind, Plan};
use crate::policy::RetryPolicy;
use crate::telemetry::events;
use crate::telemetry::metrics::{self, Stopwatch};

static BARRIER: Plan = Plan::new(Kind::Barrier, "", RetryPolicy::ONCE);

pub(super) struct Flight<'a> {
    pub(super) target: Target,
    /// Inside a call it has that call's name, and no plan. With a plan it is a call in itself.
    pub(super) options: Options<'a>,
    started: Stopwatch,
    pub(super) controls: Controls,
    timer: Timer,
    tries: Lazy<Tries>,
    mark: Mark,
    /// How many attempts further out the call is under whose timing it has been retried in place.
    lender: Option<usize>,
}

impl<'a> Flight<'a> {
    /// Call it from the request's first poll, so that it finds the calls around it.
    pub(super) fn new(
        transport: &mut impl Transport,
        prepare: impl FnOnce(&Head<'_>) -> (Target, Options<'a>, Controls),
    ) -> Self {
        let (upload, head) = (transport.watch_upload(), &transport.head());
        let (target, mut options, mut controls) = prepare(head);
        let timer = Timer::new(options.plan, head, upload);
        let (call, is_deadline_set) = frame::with(|frames| {
            let host = (head.address.host, head.address.port);
            for limiter in inherited_limiters(frames, host, |it| target::is_counted_by(it, head)) {
                controls.permits.add(limiter.clone());
            }
            let mut calls = frames.governing().zip(frames.bounding());
            let is_deadline_set = calls.any(|(it, _)| it.plan.policy.deadline().is_some());
            (frames.innermost_call().map(|call| call.plan.name), is_deadline_set)
        });
        let allowed = options.plan.filter(|_| !is_deadline_set).and_then(|it| it.policy.deadline());
        controls.start(allowed, true);
        if let Some(name) = call {
            (options.name, options.plan) = (name, None);
        }
        let running = (!target.is_anonymous()).into();
        Self {
            target,
            options,
            started: options.plan.map(|_| Stopwatch::start()).unwrap_or_default(),
            controls,
            timer,
            tries: Lazy::default(),
            mark: Mark::new(Counts { running, ..Counts::default() }),
            lender: None,
        }
    }

    /// Waits out the backoff, and takes a slot.
    pub(super) fn poll_admission(&mut self, cx: &mut Context<'_>) -> Poll<Ending<()>> {
        admit_write(self.target.is_write())?;
        ready!(Tries::poll_wait(&mut self.tries, cx));
        self.controls.poll_enter(self.options.name, cx)
    }

    /// Waits, once admitted, for a token or for the client. It keeps its turn, but gives its slots
    /// back before they would lapse, or if one is `wanted` by what it waits for. The deadline applies,
    /// and no attempt times out.
    pub(super) async fn wait_for<T>(
        &mut self,
        other: impl Future<Output = T>,
        wanted: impl Fn() -> Option<Limiter>,
    ) -> Ending<T> {
        const TICK: Duration = Duration::from_secs(30);
        self.controls.pause();
        let (mut other, mut wait, mut alarm) = (pin!(other), Mark::default(), Alarm::default());
        let mut tick = Instant::now() + TICK;
        poll_fn(|cx| {
            if let Poll::Ready(output) = other.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            if wanted().is_some_and(|it| self.controls.permits.limiters().any(|own| own.is(&it))) {
                self.controls.turn_back();
            }
            while alarm.poll(tick, cx).is_ready() {
                self.controls.turn_back();
                tick = Instant::now() + TICK;
            }
            wait.wait_until(tick);
            self.controls.poll_cutoff(None, cx).map(Err)
        })
        .await
    }

    /// Whether the call around the request is running its body again after a 401.
    pub(super) fn follows_a_401() -> bool {
        let last = frame::with(|frames| frames.innermost_call()?.last_error());
        last.is_some_and(|error| error.status_code() == Some(401))
    }

    /// Polls a step of the exchange with the server, until the timer or the deadline cuts it off.
    pub(super) fn poll_step<T>(
        &mut self,
        cx: &mut Context<'_>,
        step: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Ending<T>> {
        let polled = frame::enter(&BARRIER, &mut self.tries, Some(&self.controls), || step(cx));
        if polled.is_ready() {
            self.timer.heard();
            return polled.map(Ok);
        }
        self.mark.join();
        loop {
            match ready!(self.controls.poll_cutoff(self.timer.due(), cx)) {
                cutoff if cutoff.kind() == ErrorKind::Timeout => self.timer.extend()?,
                cutoff => return Poll::Ready(Err(cutoff)),
            }
        }
    }

    /// Marks the request as sent before it goes out, so that the mark stands if the future is
    /// dropped. Gives the earlier counts, to pass to `mark_ended`.
    pub(super) fn mark_sent(&mut self) -> Counts {
        let before = Counts { sends: self.mark.counts().sends + 1, ..self.mark.counts() };
        let (doubt, Counts { running, sends, retries, .. }) =
            (Counts::in_doubt(self.target.is_write()), before);
        self.mark.join();
        self.mark
            .set(Counts { running, sends, retries, in_flight: 1, ..doubt }, self.timer.start());
        before
    }

    /// Marks how a sending ended, and says whether a write may have taken effect.
    pub(super) fn mark_ended(
        &mut self,
        mut counts: Counts,
        delivery: Delivery,
        has_worked: bool,
    ) -> bool {
        if !delivery.had_no_effect() {
            counts.reached = 1;
            counts.writes = (self.target.is_write()).into();
            counts.maybe_processed |=
                u32::from(self.target.safety != Safety::Read || delivery == Delivery::Unknown);
        }
        if has_worked {
            (counts.worked, counts.running) = (counts.running, 0);
        }
        self.mark.join();
        self.mark.set(counts, None);
        counts.writes > 0
    }

    /// Ends a sending that shows the service to be up: a success, or a 401 that renews the token.
    pub(super) fn leave(&mut self, has_worked: bool) {
        self.controls.leave(|_| Some(false));
        self.options.budget.filter(|_| has_worked).inspect(|budget| budget.earn());
        if has_worked && self.options.plan.is_some() {
            let attempts = self.tries.as_deref().map_or(0, Tries::failed).saturating_add(1);
            metrics::succeeded(self.options.name, attempts, false, self.started);
        }
    }

    /// Gives the retry in place that follows a failure, or else reports the failure.
    pub(super) fn retry_or_report(
        &mut self,
        error: &KsefApiError,
        has_copy: bool,
        has_new_token: bool,
    ) -> Option<Retry> {
        error.history().maybe_processed |= self.mark.counts().maybe_processed > 0;
        let stays_in_place = self.options.read_mode == ReadMode::Ahead || self.lender.is_some();
        let resend = Resend {
            has_copy,
            is_redeem: self.is_spent_redeem(),
            stays_in_place,
            keeps_its_key: self.target.may_have_key(),
        };
        let mut failure = error.classify();
        failure.transient |=
            has_new_token && self.options.plan.is_none() && failure.status == Some(401);
        // The sending that had no clear answer is still running.
        failure.transient |=
            self.target.has_key && failure.status == Some(409) && self.mark.counts().reached > 0;
        frame::with(|frames| self.judge(frames, &failure, resend))
    }

    fn is_spent_redeem(&self) -> bool {
        self.target.is_redeem() && self.mark.counts().reached > 0
    }

    fn judge(&mut self, frames: Frames<'_>, failure: &Failure, resend: Resend) -> Option<Retry> {
        let mut inside = self.tries.get_or_insert_default().close(failure);
        inside.report.budget = self.options.budget.filter(|_| failure.shows_strain()).cloned();
        let retrier = self.retrier(frames, failure, resend);
        if let Retrier::Request(depth) = retrier {
            self.lender = Some(depth);
            for lent in frames.governing().take(depth + 1).filter_map(|it| it.controls) {
                lent.passes.breakers().for_each(|it| self.controls.passes.add_late(it));
            }
        }
        let depth = if let Retrier::Call(depth) = retrier { Some(depth) } else { self.lender };
        let call = depth.map_or(frames.innermost_call(), |depth| frames.governing().nth(depth));
        let plan = self.options.plan.or(call.map(|call| call.plan)).unwrap_or(&BARRIER);
        let attempts = match (&retrier, call) {
            (Retrier::Call(_), Some(call)) => call.attempt(),
            _ => self.tries.get_or_insert_default().failed(),
        };
        let of_call = call.and_then(|it| it.controls).unwrap_or(&self.controls);
        let is_paced = !self.controls.permits.is_empty() || !of_call.permits.is_empty();
        let wait = decide::wait(&plan.policy, is_paced, attempts, failure, rand::random());
        let obstacles = self.controls.charge(failure, wait, &mut inside);

        match retrier {
            _ if self.target.safety != Safety::Write => {}
            Retrier::Adapter | Retrier::Nobody => {
                inside.counts.writes += u32::from(failure.from_write);
            }
            // A call retries a write only if it has vouched for it.
            _ => failure.origin.iter().for_each(|origin| origin.history().from_write = false),
        }
        let bar = decide::bar_to_rerun(&BARRIER, &inside.counts, &inside.report);
        let situation = Situation { attempts, wait, bar, obstacles };
        let decision = decide::after_sending(&retrier, resend, plan, failure, &situation);
        let decision = decision.and_then(|()| Ok(inside.report.pay_for(failure)?));
        let Err(outcome) = decision else {
            let (retry, tries) =
                (Retry { attempt: attempts, delay: wait }, self.tries.get_or_insert_default());
            tries.stamp(failure, &inside.report);
            tries.wait(self.options.name, failure, retry, true);
            self.mark.set(Counts { retries: attempts, ..self.mark.counts() }, None);
            return Some(retry);
        };
        if failure.transient {
            self.controls.permits.spend_if_others_wait();
        }
        let is_worth_a_retry = decide::is_worth_a_retry(plan, failure);
        self.report(failure, inside.report.portable(), is_worth_a_retry, outcome, depth);
        None
    }

    fn retrier(&self, frames: Frames<'_>, failure: &Failure, resend: Resend) -> Retrier {
        if self.options.plan.is_some() {
            return Retrier::Adapter;
        }
        let mut own = self.mark.counts();
        own.writes *= u32::from(self.target.safety == Safety::Write);
        let attempts =
            frames.with_idempotent().zip(frames.governing()).map(|((frame, said), _)| {
                let Inside { counts, report, .. } = frame.ledger().read();
                let has_progress = counts.show_progress(own.running)
                    || decide::veto(frame.plan, &report).is_some();
                let holds_this_write = own.under(said).writes > 0;
                Enclosing { plan: frame.plan, holds_this_write, has_progress }
            });
        decide::retrier(failure, resend, attempts)
    }

    /// The error with which the request ends when it is not let in.
    pub(super) fn end_unadmitted(&mut self, refusal: KsefApiError) -> KsefApiError {
        let tries = self.tries.get_or_insert_default();
        let (has_failed, (error, report, outcome)) =
            (tries.failed() > 0, self.controls.refuse(tries, refusal));
        self.report(&error.classify(), report, has_failed, Some(outcome), self.lender);
        frame::with(|frames| {
            // If the call is running its body again for this request, it has a real error to give.
            let mut calls =
                frames.governing().enumerate().filter(|(_, it)| it.plan.kind == Kind::Call);
            let (depth, call) =
                calls.next().filter(|(_, it)| it.ledger().read().counts.sends == 0)?;
            let last = call.last_error().filter(|_| !has_failed)?;
            last.history().report = Report { has_given_up: true, ..Report::of_a_copy() };
            let veto = Some(Veto { outcome, depth });
            frame::send_up(Report { has_given_up: true, veto, ..Report::default() });
            Some(last)
        })
        .unwrap_or(error)
    }

    /// Ends the request. With an `outcome`, the call at `depth` must not run its body again for it.
    fn report(
        &mut self,
        failure: &Failure,
        mut report: Report,
        is_worth_a_retry: bool,
        outcome: Option<Outcome>,
        depth: Option<usize>,
    ) {
        let (is_spent_redeem, tries) = (self.is_spent_redeem(), self.tries.get_or_insert_default());
        let attempts = tries.failed();
        if is_worth_a_retry {
            let is_in_a_flow = self.options.plan.is_none() && !is_spent_redeem;
            report.request = is_in_a_flow.then_some((failure.status, attempts));
            report.has_given_up |= outcome.is_some_and(|it| decide::gives_up(attempts, it));
            report.veto = outcome.zip(depth).map(|(outcome, depth)| Veto { outcome, depth });
            // Its 429 must not block the limiter of a call that does not count this request.
            report.has_blocked |= self.lender.is_some();
        }
        self.mark.set(self.mark.counts().at_rest(), None);
        tries.finish(failure, report);
        if let (Some(_), Some(outcome)) = (self.options.plan, outcome) {
            events::giving_up(self.options.name, attempts, outcome, failure);
            metrics::call_ended(self.options.name, outcome, attempts, self.started);
        }
    }
}

impl Drop for Flight<'_> {
    /// A hang that an enclosing call has cut off must count against the adapter's breaker too.
    fn drop(&mut self) {
        if self.mark.counts().in_flight > 0 && self.mark.ledgers().any(|it| it.read().is_timed_out)
        {
            self.controls.leave(|_| Some(true));
            let hang = Failure::of(ErrorKind::Timeout, Delivery::Unknown);
            metrics::attempt_ended(self.options.name, Some(&hang));
            let mut report = Report::default();
            report.add_breakers(self.controls.passes.breakers().map(Breaker::id));
            self.mark.ledgers().for_each(|it| _ = it.note(&report, false));
        } else if !self.controls.is_running() {
            self.controls.turn_back();
        }
    }
}
