//! The metrics of calls and requests.

use std::future::{pending, ready};

use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{
    AccessToken, Adapter, Breaker, KsefApiError, KsefLimiters, Limiter, PollPolicy, Quota,
    RetryPolicy, Watch, ksef_retry, with_http_retry,
};
use tokio::time::sleep;

use crate::support::{Flaky, on_paused_clock, once, secs, status, too_many};
use crate::{age, assert_near, observe, sum};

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

    let manual = include_str!("../../docs/telemetry.md");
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
        let adapter = adapter
            .policy(crate::support::quick())
            .token_source(async || Ok(AccessToken::new(SECRET)));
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
