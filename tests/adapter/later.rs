//! Middleware and layers that stand between the adapter and the socket.

use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Extensions, HeaderMap, Request};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use ksef_stand_in::Fault;
use rand::prelude::*;
use reqwest_middleware::{Middleware, Next};
use retry_runtime::{Adapter, Breaker, BreakerState, Limiter, Quota};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::clients::{Setup, Via};
use crate::model::{BASE, answer, plain_adapter};
use crate::support::{ClosedPort, ms, quick, secs, status};

#[derive(Clone, Copy, Debug)]
pub enum Habit {
    WaitsBefore,
    WaitsAfter,
    RewritesHeaders,
    RewritesBody,
    /// These fail once the response has come, as an audit trail does whose store is down.
    FailsWithIo,
    FailsWithReqwest,
    FailsWithHyper,
    FailsWithOurs,
}

use Habit::*;

const FAILING: [Habit; 4] = [FailsWithIo, FailsWithReqwest, FailsWithHyper, FailsWithOurs];

/// Gives the habit for a request to this URL, if it has one.
#[derive(Clone)]
pub struct Later(Arc<Choice>);

type Choice = dyn Fn(&str) -> Option<Habit> + Send + Sync;

impl Default for Later {
    fn default() -> Self {
        Self(Arc::new(|_| None))
    }
}

impl Later {
    fn always(habit: Habit) -> Self {
        Self(Arc::new(move |_| Some(habit)))
    }

    pub fn at_random(part: &'static str) -> Self {
        let rng = Mutex::new(StdRng::seed_from_u64(2027));
        let habits =
            [[WaitsBefore, WaitsAfter, RewritesHeaders, RewritesBody], [WaitsAfter; 4], FAILING]
                .concat();
        Self(Arc::new(move |url| {
            habits.choose(&mut rng.lock().unwrap()).copied().filter(|_| url.contains(part))
        }))
    }

    pub fn around<S>(
        &self,
        inner: S,
    ) -> BoxCloneService<Request<Full<Bytes>>, S::Response, BoxError>
    where
        S: Service<
                Request<Full<Bytes>>,
                Error: Into<BoxError> + Send,
                Future: Send,
                Response: Send,
            >,
        S: Clone + Send + 'static,
    {
        let later = self.clone();
        BoxCloneService::new(service_fn(move |mut request: Request<Full<Bytes>>| {
            let (habit, inner) = (later.0(&request.uri().to_string()), inner.clone());
            async move {
                before(habit, request.headers_mut()).await;
                let result = inner.oneshot(request).await;
                after(habit).await?;
                result.map_err(Into::into)
            }
        }))
    }
}

#[async_trait::async_trait]
impl Middleware for Later {
    async fn handle(
        &self,
        mut request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let habit = self.0(request.url().as_str());
        before(habit, request.headers_mut()).await;
        if let Some(RewritesBody) = habit {
            *request.body_mut() =
                request.body().and_then(|it| Some(it.as_bytes()?.to_vec().into()));
        }
        let result = next.run(request, extensions).await;
        match after(habit)
            .await
            .map_err(<dyn std::error::Error + Send + Sync>::downcast::<reqwest::Error>)
        {
            Ok(()) => result,
            Err(Ok(error)) => Err((*error).into()),
            Err(Err(error)) => Err(anyhow::Error::from_boxed(error).into()),
        }
    }
}

async fn before(habit: Option<Habit>, headers: &mut HeaderMap) {
    match habit {
        Some(WaitsBefore) => sleep(ms(1)).await,
        Some(RewritesHeaders) => {
            headers.values_mut().for_each(|it| *it = it.as_bytes().try_into().unwrap());
        }
        _ => {}
    }
}

async fn after(habit: Option<Habit>) -> Result<(), BoxError> {
    match habit {
        Some(WaitsAfter) => sleep(ms(1)).await,
        Some(FailsWithIo) => Err(io::Error::from(io::ErrorKind::ConnectionRefused))?,
        Some(FailsWithOurs) => Err(status(429))?,
        Some(FailsWithReqwest) => {
            let store = ClosedPort::new();
            reqwest::get(store.url()).await?;
        }
        Some(FailsWithHyper) => {
            let (store, client) =
                (ClosedPort::new(), Client::builder(TokioExecutor::new()).build_http::<String>());
            client.get(store.url().parse()?).await?;
        }
        _ => {}
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_after_the_answer_is_no_proof_that_a_write_was_not_sent() {
    for (via, habit) in
        [Via::Middleware, Via::Tower].into_iter().flat_map(|via| FAILING.map(|it| (via, it)))
    {
        let mut setup = Setup::start(via).await;
        setup.client.later = Later::always(habit);
        let error = retry_runtime::with_http_retry(|| setup.write(), quick()).await.unwrap_err();
        assert_eq!(
            (setup.ksef.open_sessions(), error.maybe_processed()),
            (1, true),
            "{via:?} {habit:?}"
        );

        let error = setup.write().await.unwrap_err();
        assert_eq!(
            (setup.ksef.open_sessions(), error.maybe_processed()),
            (2, true),
            "{via:?} {habit:?} alone"
        );
    }
}

#[tokio::test]
async fn a_wait_after_the_answer_is_no_redirect_and_hides_none() {
    let (mut setup, closed) = (Setup::start(Via::Middleware).await, ClosedPort::new());
    setup.client.later = Later::always(WaitsAfter);
    setup.write().await.unwrap();
    setup.ksef.expire_token();
    setup.ksef.script("/", [Fault::TooManyRequests(0)]);
    setup.write().await.unwrap();
    assert_eq!((setup.seen("/"), setup.fetches()), (4, 2));

    for target in ["/v2/sessions/online", &closed.url()] {
        setup.ksef.heal();
        setup.ksef.script("/", [Fault::redirect(303, target), Fault::TooManyRequests(0)]);
        setup.write().await.unwrap_err();
    }
    assert_eq!(setup.ksef.open_sessions(), 2);

    setup.client.adapter = Adapter::new(closed.url()).unwrap().policy(quick());
    assert!(!setup.client.post(closed.url(), &json!({})).await.unwrap_err().maybe_processed());
}

#[tokio::test(start_paused = true)]
async fn a_full_concurrency_limit_is_a_queue() {
    let (arrivals, breaker) =
        (Arc::new(Mutex::new(Vec::new())), Breaker::new().failure_threshold(1));
    let log = arrivals.clone();
    // The first two hold the service for longer than a slot or the default timeout lasts.
    let server = service_fn(move |_: Request<String>| {
        let mut log = log.lock().unwrap();
        log.push(Instant::now());
        let length = if log.len() <= 2 { secs(90) } else { ms(1) };
        async move {
            sleep(length).await;
            answer(200, None)
        }
    });
    let adapter = plain_adapter()
        .breaker(&breaker)
        .limit(Limiter::new(Quota::new().per_minute(3).per_hour(10)));
    let (service, start) = (adapter.layer(ConcurrencyLimit::new(server, 1)), Instant::now());
    let write = |_| service.clone().oneshot(Request::post(BASE).body(String::new()).unwrap());
    assert!(futures_util::future::join_all((0..10).map(write)).await.iter().all(Result::is_ok));
    assert!(arrivals.lock().unwrap().windows(4).all(|it| it[3] - it[0] >= secs(60)));
    assert!(start.elapsed() < secs(400), "no slot is spent in the queue: {:?}", start.elapsed());
    assert_eq!(breaker.state(), BreakerState::Closed);
}
