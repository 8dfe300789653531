use std::future::{pending, poll_fn};
use std::pin::pin;

use tokio::time::Instant;

use crate::call::{Call, Controls, Ending};
use crate::decide::Effects;
use crate::plan::{Plan, Role};
use crate::policy::RetryPolicy;

/// Runs one round of a polling loop as an attempt of its own, which `deadline` cuts off.
pub(super) async fn run<F: Future>(
    deadline: Instant,
    check: F,
    is_last: impl FnOnce(&Ending<F::Output>, Effects) -> bool,
) -> (Ending<F::Output>, Effects) {
    static PLAN: Plan = Plan::new(Role::Check, "check", RetryPolicy::ONCE);
    let mut call = Call::new(&PLAN, Controls::until(deadline));
    let mut check = pin!(check);
    let ending =
        poll_fn(|cx| call.poll_attempt(pin!(pending::<()>()), cx, |cx| check.as_mut().poll(cx)))
            .await;
    if is_last(&ending, call.effects()) {
        call.pass_on();
    }
    (ending, call.effects())
}
