//! The access token: one fetch at a time, shared by all requests.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, mem, thread};

use http::HeaderValue;
use tokio::sync::Notify;
use tokio::task;
use tokio::time::{Instant, timeout};

use super::timer::LONGEST_SILENCE;
use crate::alarm::Alarm;
use crate::call::{Controls, frame, run_once};
use crate::error::{Classify, Delivery, ErrorKind, KsefApiError, Report};
use crate::limiter::Limiter;
use crate::plan::{Kind, Plan};
use crate::policy::{LONGEST_BLOCK, RetryPolicy};
use crate::sync::lock;

/// A token is renewed when a tenth of its life is left, or this much if that is less.
const LONGEST_MARGIN: Duration = Duration::from_secs(60);
/// How long a fetch's result is reused, even a failure or a short-lived token, so that many callers
/// in a row do not cause a fetch each.
const REST: Duration = Duration::from_secs(1);
/// How often a fetch shows that its runtime still runs, and for how many of those it may fail to.
const BEAT: Duration = Duration::from_secs(1);
const MOST_MISSED_BEATS: u32 = 3;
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
pub(crate) struct TokenCache(Arc<Shared>);

struct Shared {
    source: Box<dyn Fn() -> Fetch + Send + Sync>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// The last fetch's error, and when the source may be asked again.
    failure: Option<(KsefApiError, Instant)>,
    fetch: Option<Running>,
    fetches_ended: u64,
    /// Goes up whenever a fetch is started or polled.
    pulse: u64,
}

struct Running {
    /// The `pulse` at its start.
    id: u64,
    /// Its task, during a poll.
    task: Option<task::Id>,
    wanted: Option<Limiter>,
}

pub(super) struct Bearer {
    pub(super) header: HeaderValue,
    pub(super) number: u64,
}

struct Token {
    bearer: Arc<Bearer>,
    fetched: Instant,
    renew_at: Option<Instant>,
    expires: Option<Instant>,
    is_used: bool,
    /// A request was refused with this and with the one before, so its route is at fault.
    is_blameless: bool,
}

impl TokenCache {
    pub(crate) fn new<F, Fut>(source: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<AccessToken, KsefApiError>> + Send + 'static,
    {
        let source = Box::new(move || -> Fetch { Box::pin(source()) });
        Self(Arc::new(Shared { source, state: Mutex::default(), changed: Notify::new() }))
    }

    /// Waits for a new token, and gives its number.
    pub(super) async fn renew(&self) -> Result<u64, KsefApiError> {
        let ended_before = lock(&self.0.state).fetches_ended;
        let (mut pulse, mut missed_beats) = (0, 0);
        loop {
            let changed = self.0.changed.notified();
            let id = {
                let (mut state, now) = (lock(&self.0.state), Instant::now());
                if let Some(result) = state.result(state.fetches_ended > ended_before, now) {
                    return result;
                }
                let polled_in = state.fetch.as_ref().and_then(|it| it.task);
                if polled_in.is_some() && polled_in == task::try_id() {
                    let message = "the token source sends through the adapter that waits for its token; give it a clone made before `token_source`";
                    return Err(KsefApiError::new(ErrorKind::Client, Delivery::NotSent, message));
                }
                // A source that blocks its thread is slow, not lost.
                let is_still =
                    mem::replace(&mut pulse, state.pulse) == pulse && polled_in.is_none();
                missed_beats = if is_still { missed_beats + 1 } else { 0 };
                (state.fetch.is_none() || missed_beats >= MOST_MISSED_BEATS)
                    .then(|| state.begin_fetch())
            };
            if let Some(id) = id {
                // Spawned, so that the fetch goes on even if this caller is dropped or not polled.
                tokio::spawn(Fetcher { shared: self.0.clone(), id, result: None }.run());
            }
            _ = timeout(BEAT, changed).await;
        }
    }

    /// The token to send now, unless it has to be renewed. `awaited` is what `renew` last gave.
    pub(super) fn current(&self, awaited: Option<u64>) -> Option<Arc<Bearer>> {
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

    /// The limiter for which the running fetch is waiting.
    pub(super) fn wanted(&self) -> Option<Limiter> {
        lock(&self.0.state).fetch.as_ref()?.wanted.clone()
    }

    /// The server has refused the token with this number. Says whether another is worth a try, which
    /// it is not after a request's second 401 in a row.
    pub(super) fn reject(&self, number: u64, is_second: bool) -> bool {
        let mut state = lock(&self.0.state);
        let Some(token) = state.token.as_mut().filter(|token| token.bearer.number == number) else {
            return !is_second;
        };
        token.is_blameless |= is_second;
        let is_kept = is_second || (token.is_blameless && token.fetched.elapsed() < REST);
        state.token.take_if(|_| !is_kept).is_some()
    }

    /// Drops the token if it may have expired unnoticed, and says whether it did.
    pub(super) fn reject_if_in_doubt(&self) -> bool {
        let is_in_doubt = |it: &mut Token| it.expires.is_none() && it.fetched.elapsed() > FRESH;
        lock(&self.0.state).token.take_if(is_in_doubt).is_some()
    }
}

impl State {
    /// Any earlier fetch no longer counts.
    fn begin_fetch(&mut self) -> u64 {
        self.pulse += 1;
        self.fetch.insert(Running { id: self.pulse, task: None, wanted: None }).id
    }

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
    id: u64,
    result: Option<Result<(HeaderValue, Option<Duration>), KsefApiError>>,
}

impl Fetcher {
    async fn run(mut self) {
        #[expect(clippy::cast_possible_truncation, reason = "100,000 fits")]
        const POLICY: RetryPolicy = RetryPolicy::builder()
            .attempt_timeout_ms(LONGEST_SILENCE.as_millis() as u64)
            .build_unchecked();
        static PLAN: Plan = Plan::new(Kind::Barrier, "token_source", POLICY);

        let mut controls = Controls::default();
        controls.passes.is_part_of_every_probe = true;
        self.beat(task::try_id(), None);
        let (mut fetch, mut alarm) = ((self.shared.source)(), Alarm::default());
        let beating = poll_fn(|cx| {
            self.beat(task::try_id(), None);
            let polled = fetch.as_mut().poll(cx);
            self.beat(None, frame::with(|frames| frames.all().next()?.ledger().take_queued_for()));
            _ = alarm.poll(Instant::now() + BEAT, cx);
            polled
        });
        let (ending, _) = run_once(&PLAN, controls, beating).await;
        let token = ending.unwrap_or_else(|_| {
            let message = "the token source gave nothing for 100 s";
            let error = KsefApiError::new(ErrorKind::Timeout, Delivery::NotSent, message);
            error.history().report.has_given_up = true;
            Err(error)
        });
        self.result = Some(token.and_then(|token| Ok((token.header()?, token.lifetime))));
    }

    fn beat(&self, task: Option<task::Id>, wanted: Option<Limiter>) {
        let state = &mut *lock(&self.shared.state);
        let Some(fetch) = state.fetch.as_mut().filter(|it| it.id == self.id) else { return };
        if wanted.is_some() {
            self.shared.changed.notify_waiters();
        }
        (fetch.task, fetch.wanted) = (task, wanted);
        state.pulse += 1;
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        let (mut state, now) = (lock(&self.shared.state), Instant::now());
        if state.fetch.take_if(|it| it.id == self.id).is_none() {
            return;
        }
        self.shared.changed.notify_waiters();
        let panicked =
            || thread::panicking().then(|| Err(KsefApiError::auth("the token source panicked")));
        // With neither, its runtime has shut down, and whoever still waits fetches again.
        let Some(result) = self.result.take().or_else(panicked) else { return };
        state.fetches_ended += 1;
        match result {
            Ok((header, lifetime)) => {
                let after = |time| now.checked_add(time);
                state.token = Some(Token {
                    bearer: Bearer { header, number: state.fetches_ended }.into(),
                    fetched: now,
                    renew_at: lifetime
                        .and_then(|it| after(it.saturating_sub(LONGEST_MARGIN.min(it / 10)))),
                    expires: lifetime.and_then(after),
                    is_used: false,
                    is_blameless: false,
                });
                state.failure = None;
            }
            Err(error) => {
                let rest = error.retry_after().unwrap_or_default().clamp(REST, LONGEST_BLOCK);
                state.failure = Some((as_unsent(error), now + rest));
            }
        }
    }
}

/// The source's error, as the error of a request that had to go without a token.
fn as_unsent(error: KsefApiError) -> KsefApiError {
    let error = error.unsent();
    let has_given_up = error.history().report.has_given_up;
    // One failure must not block a limiter or count against a breaker once for each caller.
    error.history().report = Report { has_given_up, ..Report::of_a_copy() };
    error
}
