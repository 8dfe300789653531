//! What the test binaries share.

#![allow(dead_code, reason = "each binary uses a part")]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, Once};
use std::time::Duration;

use ksef_stand_in::StandIn;
use proptest::test_runner::{Config, RngSeed};
use retry_runtime::{KsefApiError, RetryPolicy};
use tokio::time::Instant;

/// An operation that gives scripted errors and then succeeds, and notes when it was tried.
pub struct Flaky {
    errors: Mutex<VecDeque<KsefApiError>>,
    times: Mutex<Vec<Instant>>,
}

impl Flaky {
    pub fn with(errors: impl IntoIterator<Item = KsefApiError>) -> Self {
        Self { errors: Mutex::new(errors.into_iter().collect()), times: Mutex::default() }
    }

    /// Answers 503 this many times.
    pub fn failing(times: usize) -> Self {
        Self::with((0..times).map(|_| status(503)))
    }

    pub fn hit(&self) -> Result<(), KsefApiError> {
        self.times.lock().unwrap().push(Instant::now());
        self.errors.lock().unwrap().pop_front().map_or(Ok(()), Err)
    }

    /// Like `hit`, but gives way first, as a real request does.
    pub async fn call(&self) -> Result<(), KsefApiError> {
        tokio::task::yield_now().await;
        self.hit()
    }

    pub fn attempts(&self) -> usize {
        self.times.lock().unwrap().len()
    }

    pub fn waits_ms(&self) -> Vec<u128> {
        self.times.lock().unwrap().windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect()
    }
}

pub fn status(code: u16) -> KsefApiError {
    KsefApiError::http(code, "scripted")
}

pub fn too_many(seconds: u64) -> KsefApiError {
    KsefApiError::rate_limited(secs(seconds))
}

/// The error for a response.
pub fn decode(status: u16, headers: &[(&str, &str)], body: &str) -> KsefApiError {
    let headers =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    KsefApiError::from_response(status.try_into().unwrap(), &headers.collect(), body.as_bytes())
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// For real sockets, where the clock cannot be paused.
pub fn quick() -> RetryPolicy {
    RetryPolicy::builder().base_delay_ms(1).build().unwrap()
}

pub fn once() -> RetryPolicy {
    RetryPolicy::builder().max_attempts(1).build().unwrap()
}

/// A client that is logged in to the stand-in, and follows redirects.
pub fn client_for(ksef: &StandIn) -> reqwest::Client {
    let bearer = format!("Bearer {}", ksef.access_token()).parse().unwrap();
    let headers = [(reqwest::header::AUTHORIZATION, bearer)].into_iter().collect();
    reqwest::Client::builder().no_proxy().default_headers(headers).build().unwrap()
}

/// A loopback port that refuses connections for as long as this lives.
pub struct ClosedPort(tokio::net::TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        Self(socket)
    }

    pub fn url(&self) -> String {
        format!("http://{}/v2", self.0.local_addr().unwrap())
    }
}

/// The library's events on this thread.
pub struct Log;

thread_local!(static LOGGED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

impl Log {
    pub fn start() -> Self {
        // One subscriber for all threads, since tracing remembers across them whether anybody listens.
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let subscriber = tracing_subscriber::fmt().without_time().with_ansi(false);
            subscriber.with_max_level(tracing::Level::TRACE).with_writer(|| Self).init();
        });
        LOGGED.take();
        Self
    }

    /// Those since the last call.
    #[expect(clippy::unused_self, reason = "it proves that the log has been started")]
    pub fn events(&self) -> Vec<String> {
        let text = String::from_utf8(LOGGED.take()).unwrap();
        text.lines()
            .filter(|line| line.contains("retry_runtime:"))
            .map(|line| line.trim().to_owned())
            .collect()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOGGED.with_borrow_mut(|logged| logged.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}

/// For property tests, which cannot be `#[tokio::test]`.
pub fn on_paused_clock<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(future)
}

/// Runs a future, and counts how often it is polled.
pub async fn counting_polls<F: Future>(polls: &AtomicU64, future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    std::future::poll_fn(|cx| {
        polls.fetch_add(1, Relaxed);
        future.as_mut().poll(cx)
    })
    .await
}

/// The rows of a table in `tests/data`, without its header.
pub fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table.lines().skip(1).map(|line| line.split('\t').collect())
}

/// The size of a long test: `quick`, or `long` under `SOAK`, which `.ci/run` sets.
pub fn soak<T>(quick: T, long: T) -> T {
    if std::env::var_os("SOAK").is_some() { long } else { quick }
}
