use tokio::time::Instant;

use crate::call::{Controls, Ending, Inside, run_once};
use crate::plan::{Kind, Plan};
use crate::policy::RetryPolicy;

/// Runs one round of a polling loop as an attempt of its own, which `deadline` cuts off.
pub(super) fn run<F: Future>(
    deadline: Instant,
    check: F,
) -> impl Future<Output = (Ending<F::Output>, Inside)> {
    static PLAN: Plan = Plan::new(Kind::Check, "check", RetryPolicy::ONCE);
    run_once(&PLAN, Controls::until(deadline), check)
}
