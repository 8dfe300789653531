//! Events through a real subscriber, and metrics through a real recorder.

mod support;

use std::cell::RefCell;
use std::future::{pending, ready};
use std::io;
use std::sync::{Mutex, MutexGuard};

use ksef_stand_in::{Fault, StandIn};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use retry_runtime::{
    AccessToken, Adapter, Breaker, Group, KsefApiError, KsefLimiters, Limiter, PollPolicy, Quota,
    RetryPolicy, SendKsef, Watch, ksef_retry, with_http_retry,
};
use tokio::time::sleep;

use support::{ClosedPort, Flaky, Log, on_paused_clock, once, secs, status, too_many};

/// Gives the library's events and the Prometheus text.
fn observe(run: impl FnOnce()) -> (String, String) {
    // A recorder is known by its address.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone: Result<MutexGuard<'_, ()>, _> = ALONE.lock();
    let (log, recorder) =
        (Log::start(), Box::leak(Box::new(PrometheusBuilder::new().build_recorder())));
    HANDLE.set(Some(recorder.handle()));
    metrics::with_local_recorder(recorder, run);
    (log.events().join("\n"), recorder.handle().render())
}

thread_local!(static HANDLE: RefCell<Option<PrometheusHandle>> = const { RefCell::new(None) });

/// The age of data right now, inside `observe`.
fn age() -> f64 {
    sum(&HANDLE.with_borrow(|it| it.as_ref().unwrap().render()), "ksef_retry_data_age_seconds", "")
}

/// `sum(metric{labels})`, as a query would have it.
fn sum(text: &str, metric: &str, label: &str) -> f64 {
    let series = text
        .lines()
        .filter(|line| line.starts_with(&format!("{metric}{{")) && line.contains(label));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < 1e-6, "{actual} is not {expected}");
}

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
        r#"INFO retry_runtime: retrying name="telemetry::Client::fetch" attempt=1 kind=Server status=503 request_id=id\n1 delay_ms=1000"#,
        r#"INFO retry_runtime: retrying name="telemetry::Client::fetch" attempt=2 kind=RateLimited status=429 delay_ms=7000"#,
        r#"WARN retry_runtime: giving up name="telemetry::Client::fetch" attempt=3 kind=Server status=500 reason="exhausted""#,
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
fn the_manuals_queries_give_the_figures() {
    #[ksef_retry(name = "download", max_attempts = 5, jitter_ms = 0, attempt_timeout_ms = 4000, limit = limiter)]
    async fn download(flaky: &Flaky, limiter: &Limiter) -> Result<(), KsefApiError> {
        flaky.hit()?;
        if flaky.attempts() == 4 { pending().await } else { Ok(()) }
    }
    let (events, text) = observe(|| {
        on_paused_clock(async {
            let limiter = Limiter::new(Quota::new());
            download(
                &Flaky::with([too_many(3), status(502), KsefApiError::network("lost")]),
                &limiter,
            )
            .await
            .unwrap();
            limiter.block_for(secs(11));
            download(&Flaky::failing(0), &limiter).await.unwrap();

            let mut answers = [200, 500, 500, 200, 500].into_iter().chain(std::iter::repeat(500));
            let fetch = move || {
                ready(
                    answers
                        .next()
                        .filter(|&code| code != 200)
                        .map_or(Ok(()), |code| Err(status(code))),
                )
            };
            let watch = Watch::spawn(PollPolicy::builder().name("status").build().unwrap(), fetch);
            let mut subscriber = watch.subscribe();
            for _ in 0..5 {
                subscriber.next().await;
            }
            watch.pause();
            sleep(secs(100)).await;
            assert_eq!(watch.latest().age().unwrap().as_secs(), 102);
            assert!((101.0..103.0).contains(&age()), "{}", age());
        });
    });
    let attempts = |label| sum(&text, "ksef_retry_attempts_total", label);
    for result in
        ["result=\"rate_limited\"", "result=\"server\"", "result=\"timeout\"", "result=\"network\""]
    {
        assert_near(attempts(result) / attempts("operation=\"download\""), 1.0 / 6.0);
    }
    let mean = |metric| {
        sum(&text, &format!("{metric}_sum"), "") / sum(&text, &format!("{metric}_count"), "")
    };
    assert_near(mean("ksef_retry_call_attempts"), 3.0);
    assert_near(
        mean("ksef_retry_call_duration_seconds"),
        f64::from((3 + 2 + 4 + 4 + 8) + 11) / 2.0,
    );
    assert_near(mean("ksef_retry_limiter_wait_seconds"), 11.0 / 6.0);
    assert_near(sum(&text, "ksef_retry_degraded_transitions_total", "operation=\"status\""), 2.0);

    let manual = include_str!("../docs/telemetry.md");
    let described: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("# HELP ")?.split(' ').next()).collect();
    assert!(described.len() == 7 && described.iter().all(|metric| manual.contains(metric)));
    let mut queried = manual
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("ksef_retry_"));
    assert!(queried.all(|metric| text.contains(metric)));
    assert!(events.contains("waiting for the rate limit name=\"download\" wait_ms=11000"));
    assert_eq!((events.matches("degraded").count(), events.matches("recovered").count()), (2, 1));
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
            "operation=\"telemetry::a_planted_secret_is_in_no_label_or_event::call\"",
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

#[test]
fn a_plain_call_is_timed_from_its_first_poll() {
    let (_, text) = observe(|| {
        on_paused_clock(async {
            let flaky = Flaky::with([too_many(7)]);
            let call = with_http_retry(|| flaky.call(), RetryPolicy::default());
            sleep(secs(100)).await;
            call.await.unwrap();
        });
    });
    assert_near(sum(&text, "ksef_retry_call_duration_seconds_sum", "outcome=\"ok\""), 7.0);
}

#[test]
fn requests_show_under_their_route_or_their_call_and_never_with_the_token() {
    const SECRET: &str = "s3cr3t-v4lue";
    #[ksef_retry(name = "flow", base_delay_ms = 1)]
    async fn flow(adapter: &Adapter, url: &str) -> Result<(), KsefApiError> {
        for _ in 0..2 {
            adapter.send(reqwest::Client::new().get(url)).await?;
        }
        Ok(())
    }
    #[tokio::main(flavor = "current_thread")]
    async fn calls() {
        let ksef = StandIn::unlimited().await;
        let adapter = Adapter::ksef(ksef.url(), KsefLimiters::new().context("a")).unwrap();
        let adapter =
            adapter.policy(support::quick()).token_source(async || Ok(AccessToken::new(SECRET)));
        let headers = ["x-request-id", "x-system-warning"].map(|name| (name.into(), SECRET.into()));
        let [ok, down] =
            [200, 503].map(|status| Fault::Reply(status, headers.to_vec(), Vec::new()));
        ksef.script("/", [down.clone(), ok.clone(), ok.clone(), down, ok]);
        let url = format!("{}/invoices/ksef/{SECRET}", ksef.url());
        adapter.send(reqwest::Client::new().get(&url)).await.unwrap();
        flow(&adapter, &url).await.unwrap();
    }
    let (events, text) = observe(calls);
    for (name, worked) in [("/invoices/ksef/{ksefNumber}", 1.0), ("flow", 2.0)] {
        assert!(
            events.contains(&format!("retrying name=\"{name}\" attempt=1 kind=Server")),
            "{events}"
        );
        let operation = format!("operation=\"{name}\"");
        assert_near(sum(&text, "ksef_retry_calls_total", &operation), 1.0);
        assert_near(sum(&text, "ksef_retry_call_attempts_sum", &operation), 2.0);
        let sent =
            |result| sum(&text, "ksef_retry_attempts_total", &format!("{operation},{result}"));
        assert_near(sent(""), worked + 1.0);
        assert_near(sent("result=\"ok\""), worked);
    }
    assert!(!events.contains(SECRET) && !text.contains(SECRET), "{events}");
}

#[test]
fn counters_are_there_at_zero_before_the_first_outage() {
    let (_, text) = observe(|| {
        on_paused_clock(async {
            let call = with_http_retry(|| ready(Ok::<_, KsefApiError>(())), once());
            call.name("sync").breaker(Breaker::new()).await.unwrap();
            let _watch = Watch::spawn(PollPolicy::default(), pending::<Result<(), KsefApiError>>);
        });
    });
    for series in [
        r#"attempts_total{operation="sync",result="server"} 0"#,
        r#"calls_total{operation="sync",outcome="no_slot"} 0"#,
        r#"degraded_transitions_total{operation="breaker"} 0"#,
        r#"degraded_transitions_total{operation="watch"} 0"#,
    ] {
        assert!(text.contains(series), "{series} is not in {text}");
    }
}

/// Watches one good poll and then `next`, for 590 s.
fn watch_turn_bad(next: fn() -> Option<KsefApiError>) -> (String, String) {
    observe(|| {
        on_paused_clock(async {
            let mut is_first = true;
            let watch = Watch::spawn(PollPolicy::default(), move || {
                let is_first = std::mem::take(&mut is_first);
                async move {
                    match (!is_first).then(next) {
                        None => Ok(()),
                        Some(Some(error)) => Err(error),
                        Some(None) => pending().await,
                    }
                }
            });
            let _subscriber = watch.subscribe();
            sleep(secs(590) + secs(1) / 2).await;
            assert!((589.0..591.0).contains(&age()), "{}", age());
        });
    })
}

#[test]
fn the_age_of_data_grows_while_a_watch_hangs_waits_or_is_dead() {
    for next in [|| None, || Some(too_many(3600)), || panic!("a bug")] {
        watch_turn_bad(next);
    }
}

#[test]
fn a_watch_without_data_is_as_old_as_its_start_and_a_dropped_one_is_never_fresh() {
    observe(|| {
        on_paused_clock(async {
            let watch = Watch::spawn(PollPolicy::default(), pending::<Result<(), KsefApiError>>);
            let subscriber = watch.subscribe();
            sleep(secs(60) + secs(1) / 2).await;
            assert_near(age(), 60.0);
            drop(watch);
            sleep(secs(1)).await;
            assert!(subscriber.latest().value().is_none() && age().is_infinite());
        });
    });
}

#[test]
fn a_watch_whose_function_panics_is_degraded_and_says_so() {
    let (events, text) = observe(|| {
        on_paused_clock(async {
            let fetch = || -> std::future::Ready<Result<(), KsefApiError>> { panic!("a bug") };
            let watch = Watch::spawn(PollPolicy::default(), fetch);
            let mut subscriber = watch.subscribe();
            let last = subscriber.next().await.unwrap();
            assert!(last.error().unwrap().message().contains("panicked"));
            assert!(subscriber.next().await.is_none() && watch.latest().is_degraded());
        });
    });
    assert!(events.starts_with("ERROR retry_runtime: a watch has stopped"), "{events}");
    assert_near(sum(&text, "ksef_retry_degraded_transitions_total", ""), 1.0);
}

#[tokio::test]
async fn deprecation_is_logged_once_for_each_route() {
    let (ksef, log) = (StandIn::unlimited().await, Log::start());
    let headers = [("deprecation", "@1798761600"), ("sunset", "Thu, 01 Jul 2027 00:00:00 GMT")];
    let headers: Vec<_> = headers.map(|(name, value)| (name.into(), value.into())).into();
    for path in ["/tokens/1", "/tokens/2", "/tokens", "/tokens/3"] {
        ksef.script("/", [Fault::Reply(200, headers.clone(), vec![])]);
        support::client_for(&ksef).get(format!("{}{path}", ksef.url())).send_ksef().await.unwrap();
    }
    let event = |route| {
        format!(
            "WARN retry_runtime: the server will switch this route off name=\"send_ksef\" \
             route=\"GET {route}\" deprecation=@1798761600 sunset=Thu, 01 Jul 2027 00:00:00 GMT"
        )
    };
    assert_eq!(log.events(), ["/tokens/{referenceNumber}", "/tokens"].map(event));
}
