//! `with_http_retry`: the same steps as the attribute takes, around a closure.

mod hooks;

use std::borrow::Borrow;
use std::fmt;
use std::future::{Pending, pending};
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::breaker::Breaker;
use crate::call::ledger::{self, Effects};
use crate::call::{Controls, Course, Plan, Retry};
use crate::error::KsefApiError;
use crate::failure::Failure;
use crate::limiter::Limiter;
use crate::policy::RetryPolicy;
use crate::telemetry::Name;
use crate::telemetry::metrics::Stopwatch;
use hooks::{Classifier, Observer, Unset};

const DEFAULT_NAME: Name = Name::Given("with_http_retry");

/// Retries `operation` as [`ksef_retry`](crate::ksef_retry) would, under a policy chosen at run time.
///
/// The attribute's other options are methods of the returned future. Unlike an outer attribute,
/// this also retries an error that an inner call has given up on.
///
/// ```
/// use retry_runtime::{KsefApiError, RetryPolicy, with_http_retry};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let mut retries = 0;
/// let fetch = || async { Err::<(), _>(KsefApiError::http(503, "Try later")) };
/// let result = with_http_retry(fetch, RetryPolicy::default())
///     .on_retry(|_, _| retries += 1)
///     .await;
/// assert_eq!((result.unwrap_err().attempts(), retries), (3, 2));
/// # }
/// ```
#[inline]
pub fn with_http_retry<F, Fut, T, E>(operation: F, policy: RetryPolicy) -> WithHttpRetry<F, Fut>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
{
    let state =
        State { operation, policy, effects: Effects::NONE, started: Stopwatch::IDLE, extras: None };
    WithHttpRetry { attempt: None, cancel: pending(), classify: Unset, on_retry: Unset, state }
}

pin_project! {
    /// The future of [`with_http_retry`]. Set its options before you await it.
    #[must_use = "futures do nothing unless awaited"]
    #[project = Parts]
    pub struct WithHttpRetry<F, Fut, K = Unset, H = Unset, C = Pending<()>> {
        // First, so that it is dropped before its slot is released.
        #[pin]
        attempt: Option<Fut>,
        #[pin]
        cancel: C,
        classify: K,
        on_retry: H,
        state: State<F>,
    }
}

struct State<F> {
    operation: F,
    policy: RetryPolicy,
    effects: Effects,
    started: Stopwatch,
    extras: Option<Box<Extras>>,
}

/// All that a call without options or timers needs only once it has failed.
struct Extras {
    controls: Controls,
    name: Name,
    retry_codes: Vec<u32>,
    idempotent: Option<bool>,
}

impl Extras {
    fn of(slot: &mut Option<Box<Self>>) -> &mut Self {
        slot.get_or_insert_with(|| {
            let controls = Controls::new();
            Box::new(Self {
                controls,
                name: DEFAULT_NAME,
                retry_codes: Vec::new(),
                idempotent: None,
            })
        })
    }
}

impl<F, Fut, T, E, K, H, C> WithHttpRetry<F, Fut, K, H, C>
where
    Fut: Future<Output = Result<T, E>>,
{
    /// Takes a slot of this limiter for each attempt, and blocks it after a 429.
    pub fn limit(mut self, limiter: impl Borrow<Limiter>) -> Self {
        self.extras().controls.gates.limiter = Some(limiter.borrow().clone());
        self
    }

    /// Fails at once while this breaker is open.
    pub fn breaker(mut self, breaker: impl Borrow<Breaker>) -> Self {
        self.extras().controls.gates.breaker = Some(breaker.borrow().clone());
        self
    }

    /// `true` vouches that the operation's writes are safe to repeat. `false` says that it is a
    /// write, made by a client that the library cannot see.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.extras().idempotent = Some(idempotent);
        self
    }

    /// Retries these detail codes although they come with a 4xx.
    pub fn retry_codes(mut self, codes: impl AsRef<[u32]>) -> Self {
        self.extras().retry_codes = codes.as_ref().to_vec();
        self
    }

    /// The name in events and metrics. The default is `with_http_retry`.
    pub fn name(mut self, name: &'static str) -> Self {
        self.extras().name = Name::Given(name);
        self
    }

    /// Ends the call with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) once `cancel` is
    /// ready.
    pub fn cancel<C2: Future>(mut self, cancel: C2) -> WithHttpRetry<F, Fut, K, H, C2> {
        self.extras();
        let Self { attempt, classify, on_retry, state, .. } = self;
        WithHttpRetry { attempt, cancel, classify, on_retry, state }
    }

    /// Judges errors with this function instead of [`Classify`](crate::Classify).
    pub fn classify<K2: Fn(&E) -> Failure>(self, classify: K2) -> WithHttpRetry<F, Fut, K2, H, C> {
        let Self { attempt, cancel, on_retry, state, .. } = self;
        WithHttpRetry { attempt, cancel, classify, on_retry, state }
    }

    /// Calls this function before each wait.
    pub fn on_retry<H2: FnMut(&E, &Retry)>(self, on_retry: H2) -> WithHttpRetry<F, Fut, K, H2, C> {
        let Self { attempt, cancel, classify, state, .. } = self;
        WithHttpRetry { attempt, cancel, classify, on_retry, state }
    }

    fn extras(&mut self) -> &mut Extras {
        Extras::of(&mut self.state.extras)
    }
}

impl<F, Fut, T, E, K, H, C> Future for WithHttpRetry<F, Fut, K, H, C>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: From<KsefApiError>,
    K: Classifier<E>,
    H: Observer<E>,
    C: Future,
{
    type Output = Result<T, E>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Parts { mut attempt, state, .. } = self.as_mut().project();
        let mut first_error = None;
        if state.extras.is_none() && !state.policy.is_timed() {
            if attempt.is_none() {
                state.started = Stopwatch::start();
            }
            let body = || poll_operation(&mut state.operation, attempt.as_mut(), cx);
            match ready!(ledger::tally(&mut state.effects, body)) {
                (Ok(value), _) => {
                    Course::since(state.started).succeeded(DEFAULT_NAME);
                    return Poll::Ready(Ok(value));
                }
                (Err(error), effects) => first_error = Some((error, effects)),
            }
        }
        self.poll_controlled(first_error, cx)
    }
}

impl<F, Fut, T, E, K, H, C> WithHttpRetry<F, Fut, K, H, C>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: From<KsefApiError>,
    K: Classifier<E>,
    H: Observer<E>,
    C: Future,
{
    #[inline(never)]
    fn poll_controlled(
        self: Pin<&mut Self>,
        mut first_error: Option<(E, Effects)>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, E>> {
        let Parts { mut attempt, mut cancel, classify, on_retry, state } = self.project();
        let Extras { controls, name, retry_codes, idempotent } = Extras::of(&mut state.extras);
        let plan = Plan {
            name: *name,
            policy: state.policy,
            retry_codes,
            idempotent: *idempotent,
            is_outer_loop: true,
        };
        loop {
            let ending = if let Some((error, effects)) = first_error.take() {
                controls.adopt(Course::since(state.started), effects);
                Ok(Err(error))
            } else {
                ready!(controls.poll_attempt(&plan, cancel.as_mut(), cx, |cx| {
                    poll_operation(&mut state.operation, attempt.as_mut(), cx)
                }))
            };
            attempt.set(None);
            let next = controls.settle(
                ending,
                &plan,
                E::from,
                |error| classify.classify(error),
                |error, retry| on_retry.on_retry(error, retry),
            );
            if let ControlFlow::Break(result) = next {
                return Poll::Ready(result);
            }
        }
    }
}

/// Polls the running attempt, starting one if there is none.
#[inline]
fn poll_operation<Fut: Future>(
    operation: &mut impl FnMut() -> Fut,
    mut attempt: Pin<&mut Option<Fut>>,
    cx: &mut Context<'_>,
) -> Poll<Fut::Output> {
    if attempt.is_none() {
        attempt.set(Some(operation()));
    }
    attempt.as_pin_mut().map_or(Poll::Pending, |attempt| attempt.poll(cx))
}

impl<F, Fut, K, H, C> fmt::Debug for WithHttpRetry<F, Fut, K, H, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithHttpRetry").field("policy", &self.state.policy).finish_non_exhaustive()
    }
}
