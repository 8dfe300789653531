//! The three rules, on programs written by hand.

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;

use futures_util::future::join_all;
use futures_util::poll;
use retry_runtime::{
    Adapter, Classify, Coalescer, ErrorKind, Failure, KsefApiError, PollPolicy, Progress,
    RetryPolicy, SendKsef, ksef_retry, poll_until, with_http_retry,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::program::Answer::{self, Hang, Status, Wait};
use crate::server::{Server, Url};
use crate::support::{ms, secs, status};

type Result<T = (), E = KsefApiError> = std::result::Result<T, E>;

const DOWN: &[Answer] = &[Status(503); 99];

struct Api {
    server: Server,
    http: reqwest::Client,
    url: String,
    _folder: tempfile::TempDir,
}

impl Api {
    /// URL `n` gives the answers of script `n` and then 200s, each after `latency_ms`.
    fn new(latency_ms: u64, scripts: &[&[Answer]]) -> Self {
        let server = Server::new(scripts.iter().map(|it| Url::new(it, Status(200), latency_ms)));
        let folder = tempfile::tempdir().unwrap();
        let (http, url) = server.on_a_local_socket(&folder);
        Self { server, http, url, _folder: folder }
    }

    fn url(&self, number: usize) -> String {
        format!("{}/{number}", self.url)
    }

    async fn get(&self, number: usize) -> Result {
        self.server.stirring(self.http.get(self.url(number)).send_ksef()).await.map(drop)
    }

    async fn post(&self, number: usize) -> Result {
        self.server.stirring(self.http.post(self.url(number)).send_ksef()).await.map(drop)
    }

    fn asked(&self) -> Vec<u32> {
        self.server.state().urls.iter().map(|url| url.asked).collect()
    }
}

#[ksef_retry(jitter_ms = 0)]
async fn bare(body: impl AsyncFn() -> Result) -> Result {
    body().await
}

#[ksef_retry(jitter_ms = 0, attempt_timeout_ms = 1000)]
async fn timed(body: impl AsyncFn() -> Result) -> Result {
    body().await
}

#[ksef_retry(jitter_ms = 0, start_over = true)]
async fn starting_over(body: impl AsyncFn() -> Result) -> Result {
    body().await
}

#[tokio::test(start_paused = true)]
async fn a_stalled_consumer_gets_no_page_twice() {
    let (api, (sender, mut receiver)) = (Api::new(5, &[&[] as &[_]; 10]), mpsc::channel(1));
    let produce = async {
        let pages = async || {
            for page in 0..10 {
                api.get(page).await?;
                sender.send(page).await.unwrap();
            }
            Ok(())
        };
        let result = timed(pages).await;
        drop(sender);
        result
    };
    let consume = async {
        let mut pages = Vec::new();
        while let Some(page) = receiver.recv().await {
            pages.push(page);
            sleep(if page == 5 { secs(2) } else { ms(1) }).await;
        }
        pages
    };
    let (result, pages) = tokio::join!(produce, consume);
    assert_eq!((result.unwrap_err().kind(), pages), (ErrorKind::Timeout, (0..7).collect()));
}

#[tokio::test(start_paused = true)]
async fn an_optional_request_that_hangs_is_ignored_wherever_it_comes() {
    for order in [[0, 1], [1, 0]] {
        let api = Api::new(5, &[&[Hang; 9], &[]]);
        let body = async || api.get(order[0]).await.or(api.get(order[1]).await);
        timed(body).await.unwrap();
        assert_eq!(api.asked()[1], 1);
    }
}

#[tokio::test(start_paused = true)]
async fn every_sending_has_the_whole_timeout_and_only_idle_time_ends_the_attempt() {
    let (api, start) = (Api::new(900, &[&[]]), Instant::now());
    let slow = async || {
        for _ in 0..3 {
            sleep(ms(900)).await;
            api.get(0).await?;
        }
        pending().await
    };
    assert_eq!(timed(slow).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(start.elapsed(), ms(6 * 900 + 1000));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_not_polled_is_on_the_wire_until_its_timer_is_due() {
    let (api, start) = (Api::new(5, &[&[]]), Instant::now());
    let paused = async || {
        let mut write = pin!(api.post(0));
        assert!(poll!(&mut write).is_pending());
        pending().await
    };
    assert_eq!(
        (timed(paused).await.unwrap_err().kind(), start.elapsed()),
        (ErrorKind::Timeout, secs(2))
    );
}

#[tokio::test(start_paused = true)]
async fn an_adapters_timeout_and_deadline_hold_unless_a_call_sets_them() {
    #[ksef_retry(jitter_ms = 0, deadline_ms = 7000)]
    async fn bounded(body: impl AsyncFn() -> Result) -> Result {
        body().await
    }
    use ErrorKind::{DeadlineExceeded, RateLimited, Timeout};
    let policy = RetryPolicy::builder();
    let (hurried, impatient) = (policy.deadline_ms(5000), policy.attempt_timeout_ms(300));
    let cases = [
        ("bare", hurried, Hang, DeadlineExceeded, 5000),
        ("bare", hurried, Wait(20), RateLimited, 5),
        ("bounded", hurried, Hang, DeadlineExceeded, 7000),
        ("bare", impatient, Hang, Timeout, 3 * 300 + 3000),
        ("timed", impatient, Hang, Timeout, 3 * 1000 + 3000),
    ];
    for (call, policy, answer, kind, elapsed) in cases {
        let (api, start) = (Api::new(5, &[&[answer; 9]]), Instant::now());
        let adapter = Adapter::new(&api.url).unwrap().policy(policy.build().unwrap());
        let get =
            async || api.server.stirring(adapter.send(api.http.get(api.url(0)))).await.map(drop);
        let result = match call {
            "bare" => bare(get).await,
            "timed" => timed(get).await,
            _ => bounded(get).await,
        };
        assert_eq!((result.unwrap_err().kind(), start.elapsed()), (kind, ms(elapsed)), "{call}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_given_up_on_is_not_tried_again_whatever_becomes_of_its_error() {
    let api = Api::new(5, &[DOWN, DOWN, DOWN, DOWN, &[Status(503)]]);
    let inner = async |number| bare(async || api.get(number).await).await;
    let mapped = async || inner(0).await.map_err(|_| status(502));
    bare(async || bare(&mapped).await.map_err(|_| status(504))).await.unwrap_err();

    let fallback = async || inner(1).await.or(api.get(2).await);
    bare(fallback).await.unwrap_err();

    // Nor if a call in between succeeds.
    let recovered = async || inner(3).await.or(api.get(4).await);
    bare(async || bare(&recovered).await.and(Err(status(503)))).await.unwrap_err();
    assert_eq!(api.asked(), [3, 3, 3, 3, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_error_says_in_another_task_too_that_it_was_given_up_on() {
    let api = std::sync::Arc::new(Api::new(5, &[DOWN]));
    let in_a_task = async || {
        let api = api.clone();
        tokio::spawn(async move { bare(async move || api.get(0).await).await }).await.unwrap()
    };
    assert_eq!((bare(in_a_task).await.unwrap_err().attempts(), api.asked()), (3, vec![3]));
}

#[tokio::test(start_paused = true)]
async fn what_an_outer_loop_retries_or_rides_out_is_not_reported_further_up() {
    for is_polling in [false, true] {
        let (api, runs) = (Api::new(5, &[&[Status(503); 3]]), Cell::new(0));
        let inner = || bare(async || api.get(0).await);
        let body = async || {
            if is_polling {
                poll_until(PollPolicy::default(), || async { inner().await.map(Progress::Done) })
                    .await?;
            } else {
                with_http_retry(inner, RetryPolicy::default()).await?;
            }
            if runs.replace(1) == 0 { Err(status(503)) } else { Ok(()) }
        };
        bare(body).await.unwrap();
        assert_eq!(api.asked(), [5]);
    }

    let api = Api::new(5, &[DOWN]);
    let ignoring = async || bare(async || api.get(0).await).await.or(Ok(()));
    bare(async || starting_over(&ignoring).await.and(Err(status(503)))).await.unwrap_err();
    assert_eq!(api.asked(), [3], "the loop did not retry it");
}

#[tokio::test(start_paused = true)]
async fn start_over_repeats_reads_and_inner_calls_but_no_write_and_no_retry_in_place() {
    let api = Api::new(5, &[&[], &[], DOWN, &[], &[], DOWN]);
    let twice = async |number| api.get(number).await.and(api.get(number).await);
    bare(async || twice(0).await.and(Err(status(503)))).await.unwrap_err();
    starting_over(async || twice(1).await.and(Err(status(503)))).await.unwrap_err();
    starting_over(async || bare(async || api.get(2).await).await).await.unwrap_err();
    starting_over(async || api.post(3).await.and(Err(status(503)))).await.unwrap_err();
    starting_over(async || api.get(4).await.and(api.get(5).await)).await.unwrap_err();
    assert_eq!(api.asked(), [2, 6, 9, 1, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn callers_that_outlive_a_shared_write_do_not_send_it_again() {
    for (idempotent, writes) in [(None, 1..=1), (Some(true), 2..=10)] {
        let (api, coalescer) = (Api::new(6000, &[&[]]), Coalescer::<(), ()>::new());
        let caller = async |number| {
            sleep(ms(number)).await;
            let policy = RetryPolicy::builder().deadline_ms(5000).build().unwrap();
            let call = with_http_retry(|| coalescer.run((), || api.post(0)), policy);
            match idempotent {
                Some(said) => call.idempotent(said).await,
                None => call.await,
            }
        };
        let results = join_all((0..10).map(caller)).await;
        assert!(results.iter().all(|it| it.as_ref().unwrap_err().maybe_processed()));
        assert!(writes.contains(&api.asked()[0]), "{:?}", api.asked());
    }
}

#[tokio::test(start_paused = true)]
async fn nor_a_shared_write_that_is_only_declared() {
    #[ksef_retry(idempotent = false)]
    async fn write(writes: &Cell<u32>) -> Result {
        writes.set(writes.get() + 1);
        pending().await
    }
    let (writes, coalescer) = (Cell::new(0), Coalescer::<(), ()>::new());
    let caller = |patience| timeout(secs(patience), coalescer.run((), || write(&writes)));
    let (_, second) = tokio::join!(biased; caller(1), caller(2));
    assert_eq!((second.unwrap().unwrap_err().maybe_processed(), writes.get()), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_spawned_write_is_found_in_a_hand_written_error_with_no_option_set() {
    #[derive(Debug)]
    struct Opaque(KsefApiError);
    impl From<KsefApiError> for Opaque {
        fn from(error: KsefApiError) -> Self {
            Self(error)
        }
    }
    impl Classify for Opaque {
        fn classify(&self) -> Failure {
            Failure::transient()
        }
    }
    #[ksef_retry]
    async fn call(body: impl AsyncFn() -> Result) -> Result<(), Opaque> {
        Ok(body().await?)
    }
    let api = std::sync::Arc::new(Api::new(5, &[DOWN]));
    let in_a_task = async || {
        let api = api.clone();
        tokio::spawn(async move { api.post(0).await }).await.unwrap()
    };
    assert_eq!(
        (call(in_a_task).await.unwrap_err().0.maybe_processed(), api.asked()),
        (true, vec![1])
    );
}
