//! `with_http_retry`: the same steps as the attribute takes, around a closure.

mod drive;
mod hooks;

use std::borrow::Borrow;
use std::fmt;
use std::future::{Pending, pending};

use pin_project_lite::pin_project;

use crate::breaker::Breaker;
use crate::call::ledger::Effects;
use crate::call::{Controls, PlainCall, Retry, Wait};
use crate::failure::Failure;
use crate::limiter::Limiter;
use crate::policy::RetryPolicy;
use crate::telemetry::Name;
use hooks::Unset;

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
    let mode = if policy.is_timed() { Mode::Controlled(Extras::new()) } else { Mode::Plain };
    let state = State { operation, policy, call: PlainCall::IDLE, effects: Effects::NONE, mode };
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
    call: PlainCall,
    effects: Effects,
    mode: Mode,
}

/// Like the attribute, a call takes the plain steps unless it has a timer or an option.
enum Mode {
    Plain,
    Waiting(Wait),
    Controlled(Box<Extras>),
}

struct Extras {
    controls: Controls,
    name: Name,
    retry_codes: Vec<u32>,
    idempotent: Option<bool>,
}

impl Extras {
    #[inline]
    fn new() -> Box<Self> {
        let controls = Controls::new();
        Box::new(Self { controls, name: DEFAULT_NAME, retry_codes: Vec::new(), idempotent: None })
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
        if !matches!(self.state.mode, Mode::Controlled(_)) {
            self.state.mode = Mode::Controlled(Extras::new());
        }
        let Mode::Controlled(extras) = &mut self.state.mode else { unreachable!("set above") };
        extras
    }
}

impl<F, Fut, K, H, C> fmt::Debug for WithHttpRetry<F, Fut, K, H, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithHttpRetry").field("policy", &self.state.policy).finish_non_exhaustive()
    }
}
