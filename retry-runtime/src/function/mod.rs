//! `with_http_retry`: the attribute's loop around a closure, as a future that can be named.

pub(crate) mod hooks;

use std::borrow::Borrow;
use std::fmt;
use std::future::{Pending, pending};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::breaker::Breaker;
use crate::call::{Call, Controls, Passes, Permits, Retry, Tries};
use crate::error::{Failure, KsefApiError};
use crate::lazy::Lazy;
use crate::limiter::Limiter;
use crate::plan::{Kind, Plan};
use crate::policy::RetryPolicy;
use crate::telemetry::Name;
use crate::telemetry::metrics::Stopwatch;
use hooks::{
    Classifier, Classifying, Converter, Converting, Hooks, Observer, Observing, Operation, Unset,
};

/// Retries `operation` as [`ksef_retry`](crate::ksef_retry) would, under a policy chosen at run time.
///
/// The attribute's other options are methods of the returned future. It always has
/// `start_over`, so it also retries an error that an inner call has given up on.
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
    let (plan, mut controls) = (Plan::new(Kind::Call, "with_http_retry", policy), Lazy::default());
    if policy.deadline().is_some() || policy.attempt_timeout().is_some() {
        *controls = Some(Box::default());
    }
    WithHttpRetry {
        attempt: None,
        cancel: pending(),
        classify: Unset,
        on_retry: Unset,
        into_error: Unset,
        operation: Operation(operation, |operation| operation()),
        parts: Parts { plan, controls, tries: Lazy::default(), started: Stopwatch::default() },
    }
}

pin_project! {
    /// The future of [`with_http_retry`]. Set its options before you await it.
    #[must_use = "futures do nothing unless awaited"]
    pub struct WithHttpRetry<F, Fut, K = Unset, H = Unset, C = Pending<()>, I = Unset> {
        // Declared first, so that the attempt is dropped before `parts` releases its slot.
        #[pin]
        attempt: Option<Fut>,
        #[pin]
        cancel: C,
        classify: K,
        on_retry: H,
        into_error: I,
        operation: Operation<F, Fut>,
        parts: Parts,
    }
}

struct Parts {
    plan: Plan,
    controls: Lazy<Controls>,
    tries: Lazy<Tries>,
    started: Stopwatch,
}

impl Parts {
    #[inline]
    fn call(&mut self) -> Call<'_> {
        let Self { plan, controls, tries, started } = self;
        Call { plan, controls: controls.as_deref_mut(), tries, started }
    }
}

/// The same future with one part replaced, which changes its type.
macro_rules! replace {
    ($this:ident, $part:ident: $value:expr, $($kept:ident)*) => {
        WithHttpRetry {
            $part: $value,
            $($kept: $this.$kept,)*
            attempt: $this.attempt,
            operation: $this.operation,
            parts: $this.parts,
        }
    };
}

impl<F, Fut, T, E, K, H, C, I> WithHttpRetry<F, Fut, K, H, C, I>
where
    Fut: Future<Output = Result<T, E>>,
{
    /// Takes a slot of this limiter for each attempt or request, and blocks it after a 429.
    pub fn limit(mut self, limiter: impl Borrow<Limiter>) -> Self {
        self.controls().permits = Permits::default();
        self.controls().permits.add(limiter.borrow().clone());
        self
    }

    /// Fails at once while this breaker is open.
    pub fn breaker(mut self, breaker: impl Borrow<Breaker>) -> Self {
        self.controls().passes = Passes::of(breaker.borrow());
        self
    }

    /// `true` vouches that the operation's writes are safe to repeat. `false` says that it is a
    /// write, made by a client that the library cannot see.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.parts.plan.idempotent = Some(idempotent);
        self
    }

    /// Retries these detail codes although they come with a 4xx.
    pub fn retry_codes(mut self, codes: impl AsRef<[u32]>) -> Self {
        self.parts.plan.retry_codes = codes.as_ref().to_vec().into();
        self
    }

    /// The name in events and metrics. The default is `with_http_retry`.
    pub fn name(mut self, name: &'static str) -> Self {
        self.parts.plan.name = Name::Given(name);
        self
    }

    /// Ends the call with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) once `cancel` is
    /// ready.
    pub fn cancel<C2: Future>(mut self, cancel: C2) -> WithHttpRetry<F, Fut, K, H, C2, I> {
        self.controls();
        replace!(self, cancel: cancel, classify on_retry into_error)
    }

    /// Judges errors with this function instead of [`Classify`](crate::Classify). It sees only the
    /// errors that the operation returns, not those of requests retried in place. It cannot repeat
    /// a write that went through an adapter or `send_ksef()`.
    pub fn classify<K2>(self, classify: K2) -> WithHttpRetry<F, Fut, Classifying<K2, E>, H, C, I>
    where
        K2: Fn(&E) -> Failure,
        E: 'static,
    {
        replace!(self, classify: Classifying::informed(classify), cancel on_retry into_error)
    }

    /// Calls this function before the wait for each new run of the operation. It is not called for
    /// a request that is retried in place.
    pub fn on_retry<H2>(self, on_retry: H2) -> WithHttpRetry<F, Fut, K, Observing<H2, E>, C, I>
    where
        H2: FnMut(&E, &Retry),
    {
        replace!(self, on_retry: Hooks::<Fut::Output>::on_retry(on_retry), cancel classify into_error)
    }

    /// Turns the library's own errors, such as a timeout, into an error type that has no
    /// `From<KsefApiError>`.
    pub fn into_error<I2>(self, convert: I2) -> WithHttpRetry<F, Fut, K, H, C, Converting<I2, E>>
    where
        I2: Fn(KsefApiError) -> E,
    {
        replace!(self, into_error: Hooks::<Fut::Output>::into_error(convert), cancel classify on_retry)
    }

    fn controls(&mut self) -> &mut Controls {
        self.parts.controls.get_or_insert_default()
    }
}

impl<F, Fut, T, E, K, H, C, I> Future for WithHttpRetry<F, Fut, K, H, C, I>
where
    Fut: Future<Output = Result<T, E>>,
    K: Classifier<E>,
    H: Observer<E>,
    C: Future,
    I: Converter<E>,
{
    type Output = Result<T, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            let (attempt, Operation(operation, start)) = (&mut this.attempt, &mut *this.operation);
            let ending = ready!(this.parts.call().poll_attempt(this.cancel.as_mut(), cx, |cx| {
                if attempt.is_none() {
                    attempt.set(Some(start(operation)));
                }
                attempt.as_mut().as_pin_mut().map_or(Poll::Pending, |running| running.poll(cx))
            }));
            attempt.set(None);
            let result = this.parts.call().settle(
                ending,
                Some(|error| this.into_error.convert(error)),
                |error| this.classify.classify(error),
                |error, retry| this.on_retry.on_retry(error, retry),
            );
            if let Some(result) = result {
                return Poll::Ready(result);
            }
        }
    }
}

impl<F, Fut, K, H, C, I> fmt::Debug for WithHttpRetry<F, Fut, K, H, C, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithHttpRetry")
            .field("policy", &self.parts.plan.policy)
            .finish_non_exhaustive()
    }
}
