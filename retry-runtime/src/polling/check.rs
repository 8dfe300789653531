use tokio::time::Instant;

use crate::call::{Call, Controls, Ending};
use crate::decide::Effects;
use crate::plan::{Plan, Role};
use crate::policy::RetryPolicy;

/// Runs one round of a polling loop as an attempt of its own, which `deadline` cuts off.
pub(super) async fn run<F: Future>(deadline: Instant, check: F) -> (Ending<F::Output>, Effects) {
    static PLAN: Plan = Plan::new(Role::Check, "check", RetryPolicy::ONCE);
    let mut call = Call::new(&PLAN, Controls::until(deadline));
    let ending = call.attempt(check).await;
    (ending, call.effects())
}
