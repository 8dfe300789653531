//! One value that holds a client's settings, and applies them to every request.

mod base;

use std::borrow::Borrow;
use std::fmt;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Method};

use crate::breaker::Breaker;
use crate::budget::RetryBudget;
use crate::call::{Controls, Passes, Retry};
use crate::error::{Classify, Failure, KsefApiError, Verdict};
use crate::ksef::{ContextLimiters, route};
use crate::limiter::Limiter;
use crate::plan::{Kind, Plan};
use crate::policy::RetryPolicy;
use crate::request::{
    AccessToken, Head, Hooks, LONGEST_BODY, Options, ReadMode, Target, TokenCache,
};
use crate::sync::lock;
use crate::telemetry::Name;
use base::Base;

/// Paces, authorises, times, guards and retries every request that goes through it.
///
/// Make one for each client. It is cheap to clone, and a setter changes only the value that it
/// returns. With their features, it is also a reqwest-middleware `Middleware` and a tower `Layer`.
///
/// Alone, it retries a request under its own [`policy`](Self::policy). Inside an annotated function
/// or `with_http_retry`, that call's attempts and waits apply instead.
///
/// ```
/// use retry_runtime::{AccessToken, Adapter, KsefLimiters};
///
/// let limiters = KsefLimiters::new().context("5213456784");
/// let adapter = Adapter::ksef("https://api.ksef.mf.gov.pl/v2", limiters)?
///     .token_source(|| async { Ok(AccessToken::new("from your login")) });
/// # Ok::<(), retry_runtime::KsefApiError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Adapter(Arc<Settings>);

#[derive(Clone)]
struct Settings {
    base: Base,
    ksef: Option<ContextLimiters>,
    limiter: Option<Limiter>,
    breaker: Option<Breaker>,
    /// For a request that no call encloses.
    plan: Plan,
    name: Option<&'static str>,
    retry_codes: Vec<u32>,
    classify: Option<Arc<ClassifyFn>>,
    on_retry: Option<Arc<Mutex<OnRetryFn>>>,
    tokens: Option<TokenCache>,
    idempotent_if: Option<Arc<RuleFn>>,
    budget: Option<RetryBudget>,
    max_body_bytes: usize,
}

type ClassifyFn = dyn Fn(&KsefApiError) -> Failure + Send + Sync;
type RuleFn = dyn Fn(&Method, &str, &HeaderMap) -> bool + Send + Sync;
type OnRetryFn = dyn FnMut(&KsefApiError, &Retry) + Send;

impl Adapter {
    /// An adapter for KSeF, which picks each request's limiter from its route.
    ///
    /// # Errors
    ///
    /// If `base_url` is not an http or https URL.
    pub fn ksef(
        base_url: impl AsRef<str>,
        limiters: ContextLimiters,
    ) -> Result<Self, KsefApiError> {
        Ok(Self::new(base_url)?.with(|settings| settings.ksef = Some(limiters)))
    }

    /// An adapter for any other API. Give it a [`limit`](Self::limit) to pace it.
    ///
    /// A request to a URL outside `base_url` is retried, timed and guarded too. But it gets no
    /// token, takes no slot and does not touch the breaker.
    ///
    /// # Errors
    ///
    /// If `base_url` is not an http or https URL.
    pub fn new(base_url: impl AsRef<str>) -> Result<Self, KsefApiError> {
        Ok(Self(Arc::new(Settings {
            base: Base::parse(base_url.as_ref())?,
            ksef: None,
            limiter: None,
            breaker: None,
            plan: Plan::new(Kind::Barrier, "", RetryPolicy::default()),
            name: None,
            retry_codes: Vec::new(),
            classify: None,
            on_retry: None,
            tokens: None,
            idempotent_if: None,
            budget: None,
            max_body_bytes: LONGEST_BODY,
        })))
    }

    /// Takes a slot of this limiter for each request, and blocks it after a 429. For KSeF, that
    /// is on top of the route's own limiter.
    pub fn limit(self, limiter: impl Borrow<Limiter>) -> Self {
        self.with(|settings| settings.limiter = Some(limiter.borrow().clone()))
    }

    /// Fails requests at once while this breaker is open.
    pub fn breaker(self, breaker: impl Borrow<Breaker>) -> Self {
        self.with(|settings| settings.breaker = Some(breaker.borrow().clone()))
    }

    /// The timing of a request. Inside a call only its timeout and deadline apply, unless the call
    /// sets its own. The default is 3 attempts.
    pub fn policy(self, policy: RetryPolicy) -> Self {
        self.with(|settings| settings.plan.policy = policy)
    }

    /// Says which writes under the base URL are safe to repeat, by their method, their path below
    /// the base URL and their headers.
    ///
    /// ```
    /// let adapter = retry_runtime::Adapter::new("https://api.example.com/v1")?
    ///     .idempotent_if(|_, path, headers| path == "/search" || headers.contains_key("idempotency-key"));
    /// # Ok::<(), retry_runtime::KsefApiError>(())
    /// ```
    pub fn idempotent_if(
        self,
        rule: impl Fn(&Method, &str, &HeaderMap) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.idempotent_if = Some(Arc::new(rule)))
    }

    /// Keeps retries after a 5xx, a timeout or a lost connection to `ratio` of the successes, such as
    /// 0.1, with up to 100 in reserve. A negative ratio or NaN counts as 0.
    pub fn retry_budget(self, ratio: f64) -> Self {
        self.with(|settings| settings.budget = Some(RetryBudget::new(ratio)))
    }

    /// The most of a good body that is read into memory. The default is 256 MiB. A longer one is an
    /// error for `send`, and streams through the middleware and the layer.
    pub fn max_body_bytes(self, bytes: usize) -> Self {
        self.with(|settings| settings.max_body_bytes = bytes)
    }

    /// Retries these detail codes although they come with a 4xx.
    pub fn retry_codes(self, codes: impl AsRef<[u32]>) -> Self {
        self.with(|settings| settings.retry_codes = codes.as_ref().to_vec())
    }

    /// Decides which of this adapter's errors are worth a retry, inside a call too. It cannot make
    /// a write go twice.
    pub fn classify(
        self,
        classify: impl Fn(&KsefApiError) -> Failure + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.classify = Some(Arc::new(classify)))
    }

    /// Calls this function before each wait after which the request alone is sent again. When a
    /// call runs its whole body again, that call's `on_retry` is called instead.
    pub fn on_retry(self, on_retry: impl FnMut(&KsefApiError, &Retry) + Send + 'static) -> Self {
        self.with(|settings| settings.on_retry = Some(Arc::new(Mutex::new(on_retry))))
    }

    /// The name in events and metrics. The default is the route's template, or else `adapter`.
    pub fn name(self, name: &'static str) -> Self {
        self.with(|settings| settings.name = Some(name))
    }

    /// Gets access tokens from `source`, and sends them as `Authorization: Bearer`.
    ///
    /// The source is called when there is no token, shortly before one expires, and after a 401.
    /// One run serves all callers, in a task of its own. It may send through a clone of this
    /// adapter that was made before this call.
    pub fn token_source<F, Fut>(self, source: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<AccessToken, KsefApiError>> + Send + 'static,
    {
        self.with(|settings| settings.tokens = Some(TokenCache::new(source)))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Finds the request's route and safety, and the limiters, breaker and token that apply to it.
    pub(crate) fn prepare(
        &self,
        head: &Head<'_>,
        read_mode: ReadMode,
    ) -> (Target, Options<'_>, Controls) {
        let settings = &*self.0;
        let is_for_ksef = settings.ksef.is_some() || route::is_ksef_host(head.address.host);
        let rest = settings
            .base
            .rest_of(&head.address)
            .filter(|it| !(is_for_ksef && route::is_storage(it)));
        let mut target = Target::of(head, rest.filter(|_| settings.ksef.is_some()));

        let (mut options, mut controls) = (Options::new(read_mode), Controls::default());
        let name = settings.name.or(target.route.map(|route| route.template));
        options.name = Name::Given(name.unwrap_or("adapter"));
        options.plan = Some(&settings.plan);
        options.hooks = Some(settings);
        options.max_body_bytes = settings.max_body_bytes;
        target.may_meet_firewall = is_for_ksef || target.route.is_some();
        let Some(rest) = rest else { return (target, options, controls) };

        options.budget = settings.budget.as_ref();
        if let Some(rule) = &settings.idempotent_if
            && target.is_write()
            && rule(head.method, if rest.is_empty() { "/" } else { rest }, head.headers)
        {
            target.declare(true);
        }
        let of_route = settings.ksef.as_ref().map(|limiters| limiters.of(target.route));
        for limiter in of_route.into_iter().chain(settings.limiter.clone()) {
            controls.permits.add(limiter);
        }
        if let Some(breaker) = &settings.breaker {
            controls.passes = Passes::of(breaker);
        }
        if let Some(tokens) = &settings.tokens
            && !target.is_anonymous()
            && !head.headers.contains_key(http::header::AUTHORIZATION)
        {
            options.tokens = Some(tokens);
        }
        (target, options, controls)
    }
}

impl Hooks for Settings {
    /// Stores the verdict in the error, so that an enclosing call classifies it the same way.
    fn judge(&self, error: &mut KsefApiError) {
        let has_code = error.classify().has_code_among(&self.retry_codes);
        let failure = match &self.classify {
            Some(classify) => classify(error),
            None if has_code => Failure::transient(),
            None => return,
        };
        let (transient, rate_limited) = (failure.transient || has_code, failure.is_rate_limited());
        let requested_wait = failure.requested_wait();
        drop(failure);
        let facts = error.facts_mut();
        facts.verdict = Some(Verdict { transient, rate_limited });
        facts.retry_after = requested_wait.or(facts.retry_after);
    }

    fn on_retry(&self, error: &KsefApiError, retry: &Retry) {
        if let Some(on_retry) = &self.on_retry {
            lock(on_retry)(error, retry);
        }
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { name, plan, .. } = &*self.0;
        f.debug_struct("Adapter")
            .field("name", name)
            .field("policy", &plan.policy)
            .finish_non_exhaustive()
    }
}
