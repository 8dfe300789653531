//! Three attempts with a jittered exponential backoff from 1 s, as each library's docs write it.

use std::future::poll_fn;
use std::hint::black_box;
use std::task::Poll;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use retry_runtime::{Classify, KsefApiError, RetryPolicy, ksef_retry, with_http_retry};
use tokio::time::{sleep, timeout};
use tokio_retry::RetryIf;
use tokio_retry::strategy::{ExponentialBackoff, jitter};

pub type Result = std::result::Result<u64, KsefApiError>;

const DEADLINE_MS: u64 = 30_000;

/// What is being retried.
pub trait Body: 'static {
    fn run(input: u64) -> impl Future<Output = Result> + Send;
}

/// Succeeds on its first poll.
pub struct Ready;

/// Succeeds on its second poll, as the fastest real request would.
pub struct Yielding;

/// Always answers 503.
pub struct Failing;

/// Holds 4 KiB across a wait.
pub struct Large;

#[inline(never)]
fn work(input: u64) -> Result {
    black_box(Ok(input))
}

impl Body for Ready {
    async fn run(input: u64) -> Result {
        work(input)
    }
}

impl Body for Yielding {
    async fn run(input: u64) -> Result {
        let mut is_first = true;
        poll_fn(move |cx| {
            if std::mem::take(&mut is_first) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Poll::Ready(work(input))
        })
        .await
    }
}

impl Body for Failing {
    async fn run(_: u64) -> Result {
        Err(KsefApiError::http(503, ""))
    }
}

impl Body for Large {
    async fn run(input: u64) -> Result {
        let buffer = [0_u8; 4096];
        let result = Yielding::run(input).await;
        black_box(&buffer);
        result
    }
}

fn is_transient(error: &KsefApiError) -> bool {
    error.classify().is_transient()
}

fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::default().with_max_times(2).with_jitter()
}

pub async fn bare<B: Body>(input: u64) -> Result {
    B::run(input).await
}

pub async fn by_hand<B: Body>(input: u64) -> Result {
    let mut attempt = 1;
    loop {
        match B::run(input).await {
            Err(error) if attempt < 3 && is_transient(&error) => attempt += 1,
            result => return result,
        }
        sleep(Duration::from_millis(250 << attempt)).await;
    }
}

#[ksef_retry]
pub async fn attribute<B: Body>(input: u64) -> Result {
    B::run(input).await
}

pub async fn function<B: Body>(input: u64) -> Result {
    with_http_retry(|| B::run(input), RetryPolicy::default()).await
}

pub async fn tokio_retry<B: Body>(input: u64) -> Result {
    let strategy = ExponentialBackoff::from_millis(2).factor(500).map(jitter).take(2);
    RetryIf::start(strategy, || B::run(input), is_transient).await
}

pub async fn backon<B: Body>(input: u64) -> Result {
    (|| B::run(input)).retry(backoff()).when(is_transient).await
}

#[backon_macros::backon(backoff = backoff, when = is_transient)]
pub async fn backon_macros<B: Body>(input: u64) -> Result {
    B::run(input).await
}

#[ksef_retry(deadline_ms = DEADLINE_MS)]
pub async fn attribute_with_deadline<B: Body>(input: u64) -> Result {
    B::run(input).await
}

pub async fn function_with_deadline<B: Body>(input: u64) -> Result {
    let policy = RetryPolicy::builder().deadline_ms(DEADLINE_MS).build().unwrap();
    with_http_retry(|| B::run(input), policy).await
}

pub async fn backon_in_timeout<B: Body>(input: u64) -> Result {
    let call = (|| B::run(input)).retry(backoff()).when(is_transient);
    let result = timeout(Duration::from_millis(DEADLINE_MS), call).await;
    result.unwrap_or_else(|elapsed| Err(KsefApiError::network(elapsed)))
}

/// Awaits `count` calls, one after another.
#[inline(always)]
pub async fn repeat<F: Future<Output = Result>>(count: u64, call: impl Fn(u64) -> F) {
    for input in 0..count {
        assert!(call(black_box(input)).await.is_ok());
    }
}
