use std::cell::Cell;

use retry_runtime::{KsefApiError, Retry, RetryPolicy, ksef_retry};

use crate::support::{Flaky, ms, status, too_many};
use crate::{Result, assert_retries};

#[tokio::test(start_paused = true)]
async fn each_timing_option_takes_effect() {
    #[ksef_retry(
        max_attempts = 5,
        base_delay_ms = 100,
        max_delay_ms = 300,
        max_retry_after_ms = 7000,
        jitter_ms = 0
    )]
    async fn f(flaky: &Flaky) -> Result<()> {
        flaky.hit()
    }
    let flaky = Flaky::with([status(500), status(500), status(500), too_many(60), status(502)]);
    let error = f(&flaky).await.unwrap_err();
    assert_eq!(flaky.waits_ms(), [100, 200, 300, 7000]);
    assert_eq!((error.status_code(), error.attempts()), (Some(502), 5));
}

#[tokio::test(start_paused = true)]
async fn full_jitter_draws_from_zero_to_the_backoff() {
    #[ksef_retry(max_attempts = 200, max_delay_ms = 1000, full_jitter)]
    async fn f(flaky: &Flaky) -> Result<()> {
        flaky.hit()
    }
    let flaky = Flaky::failing(199);
    f(&flaky).await.unwrap();
    let waits = flaky.waits_ms();
    assert!(waits.iter().any(|&wait| wait < 200) && waits.iter().any(|&wait| wait > 800));
    assert!(waits.iter().all(|&wait| wait <= 1000));
}

#[tokio::test(start_paused = true)]
async fn constants_of_every_origin() {
    mod config {
        pub const BASE: u64 = 5;
    }
    trait Limits {
        const ATTEMPTS: u32;
    }
    struct Three;
    impl Limits for Three {
        const ATTEMPTS: u32 = 3;
    }
    struct Client<Config, const N: u32>(Config);
    impl<Config: Limits, const N: u32> Client<Config, N> {
        const BASE: u64 = 5;

        #[ksef_retry(max_attempts = N, base_delay_ms = Self::BASE)]
        async fn by_impl_constant(&self, flaky: &Flaky) -> Result<()> {
            flaky.call().await
        }

        #[ksef_retry(max_attempts = Config::ATTEMPTS)]
        async fn by_impl_type(&self, flaky: &Flaky) -> Result<()> {
            flaky.call().await
        }
    }
    #[ksef_retry(max_attempts = L::ATTEMPTS, base_delay_ms = 2 * config::BASE)]
    async fn by_parameter<L: Limits>(config: &Flaky) -> Result<()> {
        config.call().await
    }
    let client = Client::<_, 3>(Three);
    assert_retries!(|flaky| client.by_impl_constant(flaky), ());
    assert_retries!(|flaky| client.by_impl_type(flaky), ());
    assert_retries!(|flaky| by_parameter::<Three>(flaky), ());
}

#[tokio::test(start_paused = true)]
async fn an_expression_is_evaluated_once_a_call() {
    fn counted<T>(count: &Cell<u8>, value: T) -> T {
        count.set(count.get() + 1);
        value
    }
    #[ksef_retry(policy = counted(count, policy), on_retry = counted(count, |_: &KsefApiError, _: &Retry| ()))]
    async fn f(flaky: &Flaky, count: &Cell<u8>, policy: &RetryPolicy) -> Result<()> {
        flaky.call().await
    }
    let (count, policy) = (Cell::new(0), RetryPolicy::default());
    assert_retries!(|flaky| f(flaky, &count, &policy), ());
    assert_eq!(count.get(), 2);
}

#[tokio::test(start_paused = true)]
async fn on_retry_runs_before_each_wait_and_not_after_the_last_attempt() {
    #[ksef_retry(jitter_ms = 0, on_retry = move |error, retry| seen.push((error.status_code(), retry.attempt, retry.delay)))]
    async fn f(
        flaky: &Flaky,
        seen: &mut Vec<(Option<u16>, u32, std::time::Duration)>,
    ) -> Result<()> {
        flaky.hit()
    }
    let mut seen = Vec::new();
    f(&Flaky::with([status(500), too_many(7), status(503)]), &mut seen).await.unwrap_err();
    assert_eq!(seen, [(Some(500), 1, ms(1000)), (Some(429), 2, ms(7000))]);
}

#[tokio::test(start_paused = true)]
async fn retry_codes_retry_only_those_codes_and_only_with_a_4xx() {
    const LATER: &[u32] = &[21165, 21182];
    #[ksef_retry(max_attempts = 9, retry_codes = LATER)]
    async fn f(flaky: &Flaky) -> Result<()> {
        flaky.hit()
    }
    let coded = |code: u32| status(400).with_detail_code(code);
    let error = f(&Flaky::with([coded(21165), coded(21182), coded(21405)])).await.unwrap_err();
    assert_eq!(
        (error.detail_code(), error.attempts(), error.maybe_processed()),
        (Some("21405"), 3, false)
    );
    assert_eq!(
        f(&Flaky::with([KsefApiError::business(21165, "")])).await.unwrap_err().attempts(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_hook_may_use_what_the_body_moves_or_live_in_a_field() {
    struct Client {
        report: Box<dyn FnMut(&KsefApiError, &Retry)>,
        calls: u8,
    }
    impl Client {
        fn count(&mut self) -> u8 {
            self.calls += 1;
            self.calls
        }

        #[ksef_retry(on_retry = self.report)]
        async fn call(&mut self, flaky: &Flaky) -> Result<u8> {
            let calls = self.count();
            flaky.call().await.map(|()| calls)
        }
    }
    #[ksef_retry(on_retry = |_, _| seen.push(id.clone()))]
    async fn f(flaky: &Flaky, id: String, seen: &mut Vec<String>) -> Result<Vec<u8>> {
        let bytes = id.into_bytes();
        flaky.call().await.map(|()| bytes)
    }
    let (sender, reported) = std::sync::mpsc::channel();
    let mut client =
        Client { report: Box::new(move |_, retry| sender.send(retry.attempt).unwrap()), calls: 0 };
    let mut seen = Vec::new();
    assert_retries!(|flaky| client.call(flaky), 3);
    assert_retries!(|flaky| f(flaky, "a".into(), &mut seen), b"a");
    assert_eq!((reported.try_iter().sum::<u32>(), seen.concat()), (3, "aa".into()));
}

#[tokio::test(start_paused = true)]
async fn the_factor_is_a_whole_number_or_not() {
    #[ksef_retry(max_attempts = 5, jitter_ms = 0, backoff_factor = 1.5)]
    async fn gentle(flaky: &Flaky) -> Result<()> {
        flaky.hit()
    }
    #[ksef_retry(max_attempts = 5, jitter_ms = 0, backoff_factor = 3)]
    async fn steep(flaky: &Flaky) -> Result<()> {
        flaky.hit()
    }
    let flakies = [(); 2].map(|()| Flaky::failing(4));
    gentle(&flakies[0]).await.and(steep(&flakies[1]).await).unwrap();
    assert_eq!(
        flakies.map(|it| it.waits_ms()),
        [[1000, 1500, 2250, 3375], [1000, 3000, 9000, 10_000]]
    );
}

#[tokio::test(start_paused = true)]
async fn the_current_attempt_is_the_innermost_calls() {
    use retry_runtime::current_attempt;
    #[ksef_retry]
    async fn inner(flaky: &Flaky, seen: &mut Vec<u32>) -> Result<()> {
        seen.extend(current_attempt());
        flaky.call().await
    }
    #[ksef_retry]
    async fn outer(flaky: &Flaky, seen: &mut Vec<u32>) -> Result<()> {
        inner(&Flaky::failing(1), seen).await?;
        seen.extend(current_attempt().map(|it| 10 * it));
        flaky.hit()
    }
    let mut seen = Vec::new();
    outer(&Flaky::failing(1), &mut seen).await.unwrap();
    assert_eq!((seen, current_attempt()), (vec![1, 2, 10, 1, 2, 20], None));
}
