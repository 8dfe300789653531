//! The access token: one fetch at a time, shared by all requests.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::HeaderValue;
use tokio::sync::Notify;
use tokio::task;
use tokio::time::Instant;

use crate::call::{Controls, run_once};
use crate::error::{Classify, Delivery, ErrorKind, KsefApiError, Report};
use crate::plan::{Kind, Plan};
use crate::policy::{LONGEST_BLOCK, RetryPolicy};
use crate::request::{Bearer, LONGEST_SILENCE, Tokens};
use crate::sync::lock;

/// A token is renewed when a tenth of its life is left, or this much if that is less.
const LONGEST_MARGIN: Duration = Duration::from_secs(60);
/// How long a fetch's result is reused, even a failure or a short-lived token, so that many callers
/// in a row do not cause a fetch each.
const REST: Duration = Duration::from_secs(1);
/// For how long a token of unknown lifetime is trusted with a request's last try after a 401.
const FRESH: Duration = Duration::from_secs(60);

/// What an adapter's [token source](crate::Adapter::token_source) gives. It never prints.
#[derive(Clone)]
#[must_use]
pub struct AccessToken {
    text: String,
    lifetime: Option<Duration>,
}

impl AccessToken {
    /// A token that is used until the server answers 401.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), lifetime: None }
    }

    /// Says how long the token lasts from now, so that it is renewed before it expires.
    pub fn valid_for(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    fn header(&self) -> Result<HeaderValue, KsefApiError> {
        // Accept a token read from a file (BOM, line break) or copied with its `Bearer` prefix.
        let text = self.text.trim_start_matches('\u{feff}').trim();
        let scheme =
            text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let text = scheme.map_or(text, |(_, rest)| rest.trim_start());
        let header =
            HeaderValue::try_from(format!("Bearer {text}")).ok().filter(|_| !text.is_empty());
        let mut header = header.ok_or_else(|| {
            KsefApiError::auth(
                "the token source gave a token that is empty or has control characters",
            )
        })?;
        header.set_sensitive(true);
        Ok(header)
    }
}

impl fmt::Debug for AccessToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessToken").field("valid_for", &self.lifetime).finish_non_exhaustive()
    }
}

type Fetch = Pin<Box<dyn Future<Output = Result<AccessToken, KsefApiError>> + Send>>;

#[derive(Clone)]
pub(super) struct TokenCache(Arc<Shared>);

struct Shared {
    source: Box<dyn Fn() -> Fetch + Send + Sync>,
    state: Mutex<State>,
    fetch_ended: Notify,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// The last fetch's error, and when the source may be asked again.
    failure: Option<(KsefApiError, Instant)>,
    is_fetching: bool,
    fetching_task: Option<task::Id>,
    fetches_ended: u64,
}

struct Token {
    bearer: Bearer,
    fetched: Instant,
    renew_at: Option<Instant>,
    expires: Option<Instant>,
    is_used: bool,
}

impl TokenCache {
    pub(super) fn new<F, Fut>(source: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<AccessToken, KsefApiError>> + Send + 'static,
    {
        let source = Box::new(move || -> Fetch { Box::pin(source()) });
        Self(Arc::new(Shared { source, state: Mutex::default(), fetch_ended: Notify::new() }))
    }

    async fn wait_for_fetch(&self) -> Result<u64, KsefApiError> {
        let ended_before = lock(&self.0.state).fetches_ended;
        loop {
            let fetch_ended = self.0.fetch_ended.notified();
            let is_needed = {
                let (mut state, now) = (lock(&self.0.state), Instant::now());
                if let Some(result) = state.result(state.fetches_ended > ended_before, now) {
                    return result;
                }
                if state.fetching_task.is_some() && state.fetching_task == task::try_id() {
                    let message = "the token source sends through the adapter that waits for its token; give it a clone made before `token_source`";
                    return Err(KsefApiError::new(ErrorKind::Client, Delivery::NotSent, message));
                }
                !std::mem::replace(&mut state.is_fetching, true)
            };
            if is_needed {
                // Spawned, so that the fetch goes on even if this caller is dropped or not polled.
                tokio::spawn(Fetcher { shared: self.0.clone(), result: None }.run());
            }
            fetch_ended.await;
        }
    }
}

impl Tokens for TokenCache {
    fn current(&self, awaited: Option<u64>) -> Option<Bearer> {
        let (mut state, now) = (lock(&self.0.state), Instant::now());
        let is_source_resting = state.is_resting(now);
        let token = state.token.as_mut()?;
        // Callers that waited for this token get it even if it is already due for renewal.
        // Otherwise a very short-lived token would be fetched again and again, and never sent.
        let was_awaited =
            awaited == Some(token.bearer.number) && (!token.is_used || now < token.fetched + REST);
        let is_good =
            is_before(now, token.renew_at) || (is_source_resting && is_before(now, token.expires));
        (is_good || was_awaited).then(|| {
            token.is_used = true;
            token.bearer.clone()
        })
    }

    fn renew(&self) -> Pin<Box<dyn Future<Output = Result<u64, KsefApiError>> + Send + '_>> {
        Box::pin(self.wait_for_fetch())
    }

    fn reject(&self, number: u64, is_second: bool) -> bool {
        lock(&self.0.state).token.take_if(|token| token.bearer.number == number && !is_second);
        !is_second
    }

    fn reject_if_in_doubt(&self) -> bool {
        let is_in_doubt = |it: &mut Token| it.expires.is_none() && it.fetched.elapsed() > FRESH;
        lock(&self.0.state).token.take_if(is_in_doubt).is_some()
    }
}

impl State {
    fn is_resting(&self, now: Instant) -> bool {
        self.failure.as_ref().is_some_and(|&(_, until)| now < until)
    }

    /// What a caller that needs a token gets without a further fetch, if anything.
    fn result(&self, has_waited: bool, now: Instant) -> Option<Result<u64, KsefApiError>> {
        let token = self.token.as_ref();
        let Some((error, until)) = &self.failure else {
            return token
                .filter(|it| has_waited || is_before(now, it.renew_at))
                .map(|it| Ok(it.bearer.number));
        };
        if !has_waited && !self.is_resting(now) {
            return None;
        }
        // An early renewal has failed, but the old token still works.
        if let Some(token) = token.filter(|token| is_before(now, token.expires)) {
            return Some(Ok(token.bearer.number));
        }
        let error = error.clone();
        Some(Err(if error.classify().is_transient() {
            error.with_retry_after(*until - now)
        } else {
            error
        }))
    }
}

fn is_before(now: Instant, limit: Option<Instant>) -> bool {
    limit.is_none_or(|limit| now < limit)
}

/// One run of the source. `Drop` publishes the result, so that a panic also wakes the waiters.
struct Fetcher {
    shared: Arc<Shared>,
    result: Option<Result<(HeaderValue, Option<Duration>), KsefApiError>>,
}

impl Fetcher {
    async fn run(mut self) {
        #[expect(clippy::cast_possible_truncation, reason = "100,000 fits")]
        const POLICY: RetryPolicy = RetryPolicy::builder()
            .attempt_timeout_ms(LONGEST_SILENCE.as_millis() as u64)
            .build_unchecked();
        static PLAN: Plan = Plan::new(Kind::Barrier, "token_source", POLICY);

        lock(&self.shared.state).fetching_task = task::try_id();
        let mut controls = Controls::default();
        controls.gates_mut().is_part_of_every_probe = true;
        let (ending, _) = run_once(&PLAN, controls, (self.shared.source)()).await;
        let token = ending.unwrap_or_else(|_| {
            let message = "the token source gave nothing for 100 s";
            let error = KsefApiError::new(ErrorKind::Timeout, Delivery::NotSent, message);
            error.inner().set_report(Report { has_given_up: true, ..Report::default() });
            Err(error)
        });
        self.result = Some(token.and_then(|token| Ok((token.header()?, token.lifetime))));
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        let stopped =
            || Err(KsefApiError::auth("the token source panicked, or its runtime was shut down"));
        let (mut state, now) = (lock(&self.shared.state), Instant::now());
        (state.is_fetching, state.fetching_task) = (false, None);
        state.fetches_ended += 1;
        match self.result.take().unwrap_or_else(stopped) {
            Ok((header, lifetime)) => {
                let after = |time| now.checked_add(time);
                state.token = Some(Token {
                    bearer: Bearer { header, number: state.fetches_ended },
                    fetched: now,
                    renew_at: lifetime
                        .and_then(|it| after(it.saturating_sub(LONGEST_MARGIN.min(it / 10)))),
                    expires: lifetime.and_then(after),
                    is_used: false,
                });
                state.failure = None;
            }
            Err(error) => {
                let rest = error.retry_after().unwrap_or_default().clamp(REST, LONGEST_BLOCK);
                state.failure = Some((as_unsent(error), now + rest));
            }
        }
        drop(state);
        self.shared.fetch_ended.notify_waiters();
    }
}

/// The source's error, as the error of a request that had to go without a token.
fn as_unsent(error: KsefApiError) -> KsefApiError {
    let error = error.unsent();
    let cause = error.inner();
    // One failure must not block a limiter or count against a breaker once for each caller.
    cause.set_report(Report { has_given_up: cause.report().has_given_up, ..Report::of_a_copy() });
    error
}
