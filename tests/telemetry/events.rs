//! Events, and what must never be in them or in a label.

use std::future::{pending, ready};
use std::io;

use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{
    Adapter, Breaker, Group, KsefApiError, KsefLimiters, Limiter, Quota, RetryPolicy, SendKsef,
    ksef_retry, with_http_retry,
};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{ClosedPort, Flaky, Log, on_paused_clock, once, secs, status, too_many};
use crate::{assert_near, observe, sum};

struct Client;

impl Client {
    #[ksef_retry(jitter_ms = 0)]
    async fn fetch(&self, flaky: &Flaky) -> Result<(), KsefApiError> {
        flaky.hit()
    }
}

#[test]
fn each_retry_and_giving_up_are_events_but_success_is_not() {
    let (events, _) = observe(|| {
        on_paused_clock(async {
            Client.fetch(&Flaky::failing(0)).await.unwrap();
            let flaky =
                Flaky::with([status(503).with_request_id("id\n1"), too_many(7), status(500)]);
            Client.fetch(&flaky).await.unwrap_err();
        });
    });
    let expected = [
        r#"INFO retry_runtime: retrying name="telemetry::events::Client::fetch" attempt=1 kind=Server status=503 request_id=id\n1 delay_ms=1000"#,
        r#"INFO retry_runtime: retrying name="telemetry::events::Client::fetch" attempt=2 kind=RateLimited status=429 delay_ms=7000"#,
        r#"WARN retry_runtime: giving up name="telemetry::events::Client::fetch" attempt=3 kind=Server status=500 reason="exhausted""#,
    ];
    assert_eq!(events, expected.join("\n"));
}

#[test]
fn every_way_of_ending_has_its_reason_and_outcome() {
    let (events, text) = observe(|| {
        on_paused_clock(async {
            let failing = |error: KsefApiError, policy| {
                with_http_retry(move || ready(Err::<(), _>(error.clone())), policy)
            };
            let hurried = RetryPolicy::builder().deadline_ms(2000).build().unwrap();
            let breaker = Breaker::new().failure_threshold(1);
            failing(status(404), once()).name("lookup").await.unwrap_err();
            failing(status(500), once()).idempotent(false).await.unwrap_err();
            failing(too_many(9), hurried).await.unwrap_err();
            with_http_retry(pending::<Result<(), KsefApiError>>, hurried).await.unwrap_err();
            failing(status(500), once()).cancel(ready(())).await.unwrap_err();
            failing(status(500), hurried).breaker(breaker).await.unwrap_err();
            failing(status(500), once())
                .limit(Limiter::new(Quota::new().per_hour(0)))
                .await
                .unwrap_err();
        });
    });
    let reasons: Vec<_> = events
        .lines()
        .filter_map(|line| line.split_once("reason="))
        .map(|(_, it)| it.trim_matches('"'))
        .collect();
    assert_eq!(
        reasons,
        [
            "permanent",
            "write_guard",
            "deadline",
            "deadline",
            "cancelled",
            "circuit_open",
            "no_slot"
        ]
    );
    for reason in reasons {
        assert!(sum(&text, "ksef_retry_calls_total", &format!("outcome=\"{reason}\"")) >= 1.0);
    }
    assert_near(sum(&text, "ksef_retry_attempts_total", ""), 5.0);
    assert_near(sum(&text, "ksef_retry_calls_total", "operation=\"lookup\""), 1.0);
}

#[test]
fn a_planted_secret_is_in_no_label_or_event() {
    const SECRET: &str = "s3cr3t-v4lue";
    #[ksef_retry(max_attempts = 4, base_delay_ms = 1, limit = limiter, breaker = Breaker::new())]
    async fn call(url: &str, secret: String, limiter: Limiter) -> Result<(), KsefApiError> {
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()?
            .get(format!("{url}/{secret}?key={secret}"));
        request.bearer_auth(&secret).header("cookie", secret).send_ksef().await.map(drop)
    }
    #[tokio::main(flavor = "current_thread")]
    async fn calls() {
        let (ksef, closed) = (StandIn::unlimited().await, ClosedPort::new());
        let headers = [("set-cookie", SECRET), ("x-system-warning", "[W1]: TLS 1.2 ends soon")];
        let echo = Fault::Reply(
            500,
            headers.map(|(name, value)| (name.into(), value.into())).into(),
            SECRET.into(),
        );
        ksef.script("/", [echo, Fault::exception(503, 1, SECRET), Fault::Reset]);
        for url in [ksef.url(), &closed.url()] {
            let limiter = KsefLimiters::new().context(SECRET).group(Group::Other);
            call(url, SECRET.into(), limiter).await.unwrap_err();
        }
    }
    let (events, text) = observe(calls);
    assert_eq!(events.matches("retrying").count(), 6);
    assert!(events.contains("X-System-Warning warning=[W1]: TLS 1.2 ends soon"));
    assert_near(
        sum(
            &text,
            "ksef_retry_attempts_total",
            "operation=\"telemetry::events::a_planted_secret_is_in_no_label_or_event::call\"",
        ),
        8.0,
    );
    assert!(
        [events, text].iter().all(|seen| !seen.contains(SECRET) && !seen.contains("127.0.0.1"))
    );
}

#[test]
fn losing_redis_and_getting_it_back_are_one_event_each() {
    use std::sync::atomic::{AtomicBool, Ordering};

    use redis::{Cmd, Pipeline, RedisFuture, Value};

    static IS_DOWN: AtomicBool = AtomicBool::new(true);
    #[derive(Clone)]
    struct Connection;
    impl redis::aio::ConnectionLike for Connection {
        fn req_packed_command<'a>(&'a mut self, _: &'a Cmd) -> RedisFuture<'a, Value> {
            let refused = io::Error::other("redis://127.0.0.1 refused");
            Box::pin(ready(if IS_DOWN.load(Ordering::Relaxed) {
                Err(refused.into())
            } else {
                Ok(Value::Int(0))
            }))
        }
        fn req_packed_commands<'a>(
            &'a mut self,
            _: &'a Pipeline,
            _: usize,
            _: usize,
        ) -> RedisFuture<'a, Vec<Value>> {
            unreachable!("the limiter sends no pipeline")
        }
        fn get_db(&self) -> i64 {
            0
        }
    }
    let (events, _) = observe(|| {
        on_paused_clock(async {
            let limiter =
                KsefLimiters::redis(Connection, "office").context("a").group(Group::Other);
            for second in 0..6 {
                IS_DOWN.store(second < 3, Ordering::Relaxed);
                drop(limiter.acquire().await);
                sleep(secs(1)).await;
            }
        });
    });
    let lines: Vec<_> = events.lines().collect();
    assert!(
        matches!(lines[..], [lost, back] if lost.contains("cannot be reached") && back.contains("is back")),
        "{events}"
    );
    assert!(!events.contains("127.0.0.1"));
}

#[tokio::test]
async fn deprecation_is_logged_once_for_each_route() {
    let (ksef, log) = (StandIn::unlimited().await, Log::start());
    let headers = [("deprecation", "@1798761600"), ("sunset", "Thu, 01 Jul 2027 00:00:00 GMT")];
    let headers: Vec<_> = headers.map(|(name, value)| (name.into(), value.into())).into();
    for path in ["/tokens/1", "/tokens/2", "/tokens", "/tokens/3"] {
        ksef.script("/", [Fault::Reply(200, headers.clone(), vec![])]);
        crate::support::client_for(&ksef)
            .get(format!("{}{path}", ksef.url()))
            .send_ksef()
            .await
            .unwrap();
    }
    let event = |route| {
        format!(
            "WARN retry_runtime: the server will switch this route off name=\"send_ksef\" \
             route=\"GET {route}\" deprecation=@1798761600 sunset=Thu, 01 Jul 2027 00:00:00 GMT"
        )
    };
    assert_eq!(log.events(), ["/tokens/{referenceNumber}", "/tokens"].map(event));
}

#[tokio::test(start_paused = true)]
async fn a_flow_that_is_not_started_over_ends_as_partly_done() {
    #[ksef_retry]
    async fn flow() -> Result<(), KsefApiError> {
        let server = service_fn(async |_| http::Response::builder().body(String::new()));
        for _ in 0..2 {
            let request = http::Request::get("https://api.test").body(String::new()).unwrap();
            Adapter::new("https://api.test")?.layer(server).oneshot(request).await?;
        }
        Err(status(503))
    }
    let log = Log::start();
    flow().await.unwrap_err();
    assert!(log.events().concat().ends_with(r#"reason="partly_done""#));
}
