//! The second half of a call's loop: close the attempt's ledger, ask `decide`, and act on that.

use super::controls::Controls;
use super::driver::{Call, Ending};
use super::frame;
use super::ledger::Inside;
use super::mark::Mark;
use super::tries::{Retry, Tries};
use crate::decide::{self, Counts, Situation};
use crate::error::{Classify, Delivery, Failure, KsefApiError, Report, hidden_write};
use crate::fallible::Fallible;
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::telemetry::events;
use crate::telemetry::metrics::{self, Stopwatch};

impl Call<'_> {
    /// Ends the call if this is a success.
    #[inline]
    pub(crate) fn has_succeeded<R: Fallible>(&mut self, result: &R) -> bool {
        if result.error().is_some() {
            return false;
        }
        self.controls.iter_mut().for_each(|controls| controls.leave(|_| Some(false)));
        match self.tries.as_deref() {
            Some(tries) => succeed_after(tries, self.plan, *self.started),
            None => metrics::succeeded(self.plan.name, 1, true, *self.started),
        }
        true
    }

    /// Gives the call's result, or `None` if another attempt follows. A call with controls must be
    /// able to `convert`.
    #[inline]
    pub(crate) fn settle<R: Fallible>(
        mut self,
        ending: Ending<R>,
        mut convert: Option<impl FnMut(KsefApiError) -> R::Error>,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> Option<R> {
        if ending.as_ref().is_ok_and(|result| self.has_succeeded(result)) {
            return ending.ok();
        }
        let may_hide_a_write = convert.is_some() && self.plan.idempotent != Some(true);
        let mut convert = |error| convert.as_mut().map(|convert| R::from_error(convert(error)));
        if let Some(controls) = self.controls.as_mut().filter(|it| !it.is_running())
            && let Err(refusal) = ending
        {
            let (error, report, outcome) =
                controls.refuse(self.tries.get_or_insert_default(), refusal);
            self.end(&error.classify(), report, outcome);
            return convert(error);
        }
        let mut failure = match &ending {
            Err(cutoff) => cutoff.classify(),
            Ok(result) => classify(result.error()?),
        };
        // A cutoff is judged before it is converted, since the user's type may keep only a part.
        let retry = self.retry_or_end(&mut failure);
        let result = ending.map_or_else(&mut convert, Some)?;
        let (Some((retry, report)), Some(error)) = (retry, result.error()) else {
            return Some(result);
        };
        on_retry(error, &retry);
        if may_hide_a_write
            && failure.origin.is_none()
            && let Some(write) = hidden_write::drop_and_find(result)
        {
            Mark::new(Counts::in_doubt(true));
            self.end(&write.classify(), report, Outcome::WriteGuard);
            return convert(write);
        }
        let may_be_refused = self.controls.is_some() || report.request.is_some();
        self.tries.get_or_insert_default().wait(self.plan.name, &failure, retry, may_be_refused);
        None
    }

    fn retry_or_end(&mut self, failure: &mut Failure) -> Option<(Retry, Report)> {
        let (plan, mut inside) = (self.plan, self.tries().close(failure));
        // A 401 is reported only if the body can send its stream anew, with the renewed token.
        failure.transient |=
            failure.status == Some(401) && matches!(inside.report.request, Some((Some(401), _)));
        // The error may be all that is known of a request: one in another task, or another client's.
        let is_write = failure.from_write && plan.idempotent != Some(true);
        if failure.from_write || failure.delivery == Delivery::Unknown {
            Mark::new(Counts::in_doubt(is_write));
        }
        inside.counts.writes += u32::from(is_write);
        if !is_write {
            failure.origin.iter().for_each(|origin| origin.history().from_write = false);
        }

        let attempts = self.tries().failed();
        let mut inherited = Controls::default();
        let controls = self.controls.as_deref_mut().unwrap_or_else(|| {
            inherited.start(None, false);
            &mut inherited
        });
        let is_paced = !controls.permits.is_empty();
        let wait = decide::wait(&plan.policy, is_paced, attempts, failure, rand::random());
        let obstacles = controls.charge(failure, wait, &mut inside);
        if inside.counts.sends == 0 {
            metrics::attempt_ended(plan.name, Some(failure));
        }
        let bar = decide::bar_to_rerun(plan, &inside.counts, &inside.report);
        let decision =
            decide::after_attempt(plan, failure, &Situation { attempts, wait, bar, obstacles });
        match decision.and_then(|()| inside.report.pay_for(failure)) {
            Ok(()) => {
                self.tries().stamp(failure, &inside.report);
                Some((Retry { attempt: attempts, delay: wait }, inside.report))
            }
            Err(outcome) => {
                self.end(failure, inside.report, outcome);
                None
            }
        }
    }

    fn end(&mut self, failure: &Failure, report: Report, outcome: Outcome) {
        let (mut report, attempts) = (report.one_further_out(), self.tries().failed());
        report.has_given_up |=
            decide::is_worth_a_retry(self.plan, failure) && decide::gives_up(attempts, outcome);
        self.tries().finish(failure, report);
        events::giving_up(self.plan.name, attempts, outcome, failure);
        let all_attempts = self.tries().failed_or_retried();
        metrics::call_ended(self.plan.name, outcome, all_attempts, *self.started);
    }

    fn tries(&mut self) -> &mut Tries {
        self.tries.get_or_insert_default()
    }
}

/// Kept apart, so that a call in which nothing has happened stays small.
#[cold]
fn succeed_after(tries: &Tries, plan: &Plan, started: Stopwatch) {
    let Inside { counts, report, .. } = tries.inside();
    if plan.starts_over {
        frame::send_up(decide::heard_at_the_end(&report));
    }
    let attempts = tries.failed_or_retried().saturating_add(counts.retries + 1);
    metrics::succeeded(plan.name, attempts, counts.sends == 0, started);
}
