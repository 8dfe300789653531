//! Runs a program with the library, as a user's code would.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all, try_join_all};
use http::Method;
use retry_runtime::{
    AccessToken, Adapter, Breaker, Classify, Coalescer, Failure, KsefApiError, Limiter, PollPolicy,
    Progress, Quota, RetryPolicy, RetryPolicyBuilder, SendKsef, ksef_retry, poll_until,
    with_http_retry,
};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use crate::program::{ADAPTERS, Call, Disguise, Form, Program, Step, Via};
use crate::server::Server;
use crate::support::{ms, status};

type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub enum Error {
    Ours(KsefApiError),
    Hidden(#[expect(dead_code, reason = "it is only held")] KsefApiError),
    Own,
}

impl From<KsefApiError> for Error {
    fn from(error: KsefApiError) -> Self {
        Self::Ours(error)
    }
}

impl Classify for Error {
    fn classify(&self) -> Failure {
        match self {
            Self::Ours(error) => error.classify(),
            Self::Hidden(_) | Self::Own => Failure::transient(),
        }
    }
}

pub struct World<'a> {
    program: &'a Program,
    server: Server,
    http: reqwest::Client,
    url: String,
    limiters: [Limiter; 2],
    pub breakers: [Breaker; 2],
    adapters: [Adapter; ADAPTERS],
    coalescer: Coalescer<*const Step, (), Error>,
    /// How often each request's answer was used. It outlives an attempt, as a cursor does.
    pub used: RefCell<Vec<u32>>,
    /// Some step was dropped before its end.
    pub was_cut_short: Cell<bool>,
}

/// Without jitter, so that a seed always gives the same run.
fn timing() -> RetryPolicyBuilder {
    RetryPolicy::builder().base_delay_ms(10).jitter_ms(0)
}

impl<'a> World<'a> {
    pub fn new(program: &'a Program, server: &Server, wire: (reqwest::Client, String)) -> Self {
        let (http, url) = wire;
        let limiters =
            [(2, 50), (5, 300)].map(|(n, per)| Limiter::new(Quota::new().per(n, ms(per))));
        let breakers =
            [2, 4].map(|it| Breaker::new().failure_threshold(it).open_for(ms(25 * u64::from(it))));
        let plain = Adapter::new(&url).unwrap().policy(timing().build().unwrap());
        let fetches = AtomicU32::new(0);
        let source = move || {
            let number = fetches.fetch_add(1, Relaxed);
            sleep(ms(15)).map(move |()| match number {
                1 => Err(status(503)),
                _ => Ok(AccessToken::new(format!("token-{number}"))),
            })
        };
        let adapters = [
            plain.clone(),
            plain.clone().limit(&limiters[0]),
            plain.clone().breaker(&breakers[0]),
            plain.clone().limit(&limiters[1]).breaker(&breakers[1]).token_source(source),
            plain.policy(timing().attempt_timeout_ms(290).deadline_ms(950).build().unwrap()),
        ];
        Self {
            program,
            server: server.clone(),
            http,
            url,
            limiters,
            breakers,
            adapters,
            coalescer: Coalescer::new(),
            used: vec![0; program.requests.len()].into(),
            was_cut_short: false.into(),
        }
    }

    pub fn run<'s>(&'s self, step: &'s Step) -> LocalBoxFuture<'s, Result> {
        struct Unfinished<'s>(&'s Cell<bool>);
        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                self.0.set(true);
            }
        }
        async move {
            let unfinished = Unfinished(&self.was_cut_short);
            let result = self.step(step).await;
            std::mem::forget(unfinished);
            result
        }
        .boxed_local()
    }

    async fn step(&self, step: &Step) -> Result {
        match step {
            &Step::Request(number) => {
                let result = self.request(number).await;
                self.trace(format_args!("/{number}"), &result);
                result?;
                self.used.borrow_mut()[number] += 1;
            }
            Step::Fail(times, so_far) if so_far.replace(so_far.get() + 1) < *times => {
                return Err(Error::Own);
            }
            Step::Fail(..) => {}
            Step::Sleep(length) => sleep(ms(*length)).await,
            Step::Sequence(all) => {
                for step in all {
                    self.run(step).await?;
                }
            }
            Step::Join(all) => {
                join_all(all.iter().map(|it| self.run(it)))
                    .await
                    .into_iter()
                    .collect::<Result>()?;
            }
            Step::TryJoin(all) => _ = try_join_all(all.iter().map(|it| self.run(it))).await?,
            Step::Fallback(steps) => {
                if self.run(&steps[0]).await.is_err() {
                    self.run(&steps[1]).await?;
                }
            }
            Step::Abandon(after, inner) => _ = timeout(ms(*after), self.run(inner)).await,
            Step::Disguise(disguise, inner) => {
                self.run(inner).await.map_err(|error| match (disguise, error) {
                    (Disguise::Hidden, Error::Ours(error)) => Error::Hidden(error),
                    (Disguise::Replaced, _) => status(502).into(),
                    _ => Error::Own,
                })?;
            }
            Step::Call(call, inner) => self.call(call, &|| self.run(inner)).await?,
            Step::PollUntil(inner) => {
                // An interval this short has no jitter.
                let policy =
                    PollPolicy::builder().interval_ms(9).deadline_ms(1500).build().unwrap();
                let result =
                    poll_until(policy, || self.run(inner).map(|it| it.map(Progress::Done))).await;
                self.trace(format_args!("poll_until"), &result);
                result?;
            }
            Step::Share(callers, inner) => {
                let shared =
                    || self.coalescer.run(&raw const **inner, || self.run(inner)).boxed_local();
                let calls = callers.iter().map(|call| self.call(call, &shared));
                join_all(calls).await.into_iter().collect::<Result>()?;
            }
        }
        Ok(())
    }

    async fn request(&self, number: usize) -> Result {
        let request = &self.program.requests[number];
        let method = if request.is_write { Method::POST } else { Method::GET };
        let (adapter, url) = (&self.adapters[request.adapter], format!("{}/{number}", self.url));
        let sending = async {
            match request.via {
                Via::SendKsef => self.http.request(method, url).send_ksef().await.map(drop),
                Via::Adapter => adapter.send(self.http.request(method, url)).await.map(drop),
                Via::Layer => {
                    let server = self.server.clone();
                    let service = adapter.layer(service_fn(move |it| server.clone().answer(it)));
                    let request = http::Request::builder().method(method).uri(url);
                    let response = service.oneshot(request.body(String::new()).unwrap()).await?;
                    match response.status() {
                        status if status.is_success() => Ok(()),
                        status => Err(KsefApiError::from_response(status, response.headers(), &[])),
                    }
                }
            }
        };
        Ok(self.server.stirring(sending).await?)
    }

    async fn call(&self, call: &Call, body: Body<'_, '_>) -> Result {
        let mut policy = timing().max_attempts(call.max_attempts);
        policy = call.timeout_ms.into_iter().fold(policy, RetryPolicyBuilder::attempt_timeout_ms);
        policy = call.deadline_ms.into_iter().fold(policy, RetryPolicyBuilder::deadline_ms);
        let policy = policy.build().unwrap();
        let (limiter, breaker) = (&self.limiters[call.limiter], &self.breakers[call.breaker]);
        let result = match call.form {
            Form::Bare => bare(body).await,
            Form::Once => once(body).await,
            Form::StartingOver => starting_over(body).await,
            Form::Vouching => vouching(body).await,
            Form::Declaring => declaring(body).await,
            Form::Timed => timed(body, policy).await,
            Form::Paced => paced(body, policy, limiter).await,
            Form::Guarded => guarded(body, policy, breaker).await,
            Form::Function => with_http_retry(body, policy).await,
            Form::PacedFunction => {
                with_http_retry(body, policy).limit(limiter).breaker(breaker).await
            }
        };
        self.trace(format_args!("{:?}", call.form), &result);
        result
    }

    fn trace(&self, what: std::fmt::Arguments<'_>, result: &Result) {
        let outcome = match result {
            Err(Error::Ours(it)) => {
                format!("{:?}", (it.kind(), it.status_code(), it.attempts(), it.maybe_processed()))
            }
            Err(_) => "a foreign error".to_owned(),
            Ok(()) => "Ok".to_owned(),
        };
        self.server.trace(format_args!("{what} gives {outcome}"));
    }
}

type Body<'a, 's> = &'a dyn Fn() -> LocalBoxFuture<'s, Result>;

macro_rules! annotated {
    ($($name:ident($($argument:ident: $type:ty),*): [$($options:tt)*];)*) => {$(
        #[ksef_retry($($options)*)]
        async fn $name(body: Body<'_, '_>, $($argument: $type),*) -> Result {
            body().await
        }
    )*};
}

annotated! {
    bare(): [base_delay_ms = 10, jitter_ms = 0];
    once(): [max_attempts = 1, base_delay_ms = 10, jitter_ms = 0];
    starting_over(): [base_delay_ms = 10, jitter_ms = 0, start_over = true];
    vouching(): [base_delay_ms = 10, jitter_ms = 0, idempotent = true];
    declaring(): [base_delay_ms = 10, jitter_ms = 0, idempotent = false];
    timed(policy: RetryPolicy): [policy = policy];
    paced(policy: RetryPolicy, limiter: &Limiter): [policy = policy, limit = limiter];
    guarded(policy: RetryPolicy, breaker: &Breaker): [policy = policy, breaker = breaker];
}
