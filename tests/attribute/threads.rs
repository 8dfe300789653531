//! The future is `Send` whenever the plain function's is.

use std::cell::Cell;
use std::marker::PhantomData;

use retry_runtime::{
    Breaker, Classify, Failure, KsefApiError, Limiter, PollPolicy, Progress, Quota, RetryPolicy,
    ksef_retry, poll_until, with_http_retry,
};

use crate::support::Flaky;
use crate::{Result, assert_retries};

fn send<F: Future + Send>(future: F) -> F {
    future
}

#[derive(Debug, PartialEq)]
struct NotSend(PhantomData<*const ()>);

impl Classify for NotSend {
    fn classify(&self) -> Failure {
        Failure::transient()
    }
}

impl From<KsefApiError> for NotSend {
    fn from(_: KsefApiError) -> Self {
        Self(PhantomData)
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_result_that_is_not_send() {
    async fn bare(flaky: &Flaky) -> Result<NotSend, NotSend> {
        flaky.call().await?;
        Ok(NotSend(PhantomData))
    }
    #[ksef_retry(on_retry = |_, _| ())]
    async fn plain(flaky: &Flaky) -> Result<NotSend, NotSend> {
        bare(flaky).await
    }
    #[ksef_retry(limit = Limiter::new(Quota::new()), breaker = Breaker::new(), deadline_ms = 60_000)]
    async fn controlled(flaky: &Flaky) -> Result<NotSend, NotSend> {
        bare(flaky).await
    }
    let value = NotSend(PhantomData);
    assert_retries!(|flaky| send(plain(flaky)), value);
    assert_retries!(|flaky| send(controlled(flaky)), value);
    assert_retries!(|flaky| send(with_http_retry(|| bare(flaky), RetryPolicy::default())), value);
    assert_retries!(
        |flaky| send(poll_until(PollPolicy::default(), || async {
            bare(flaky).await.map(Progress::Done)
        })),
        value
    );
}

#[tokio::test(start_paused = true)]
async fn with_arguments_that_are_send_but_not_sync() {
    struct Counter(Cell<u8>);
    impl Counter {
        #[ksef_retry]
        async fn read(&mut self, flaky: &Flaky) -> Result<u8> {
            flaky.call().await?;
            Ok(self.0.get())
        }
    }
    #[ksef_retry]
    async fn f(
        flaky: &Flaky,
        cloned: Cell<u8>,
        lent: Counter,
        borrowed: Cell<u8>,
        unique: &mut Cell<u8>,
    ) -> Result<u8> {
        flaky.call().await?;
        Ok(cloned.get() + lent.0.get() + Cell::get(&borrowed) + unique.get())
    }
    let (mut counter, mut unique) = (Counter(Cell::new(1)), Cell::new(8));
    assert_retries!(|flaky| send(counter.read(flaky)), 1);
    assert_retries!(
        |flaky| send(f(flaky, Cell::new(1), Counter(Cell::new(2)), Cell::new(4), &mut unique)),
        15
    );
}

#[tokio::test(start_paused = true)]
async fn with_a_closure_that_borrows_inside_join_inside_spawn() {
    let task = tokio::spawn(async {
        let (flaky, name, mut retries) = (Flaky::failing(2), String::from("name"), 0);
        let policy = RetryPolicy::default();
        let (first, second, boxed, any) = tokio::join!(
            with_http_retry(|| async { flaky.call().await.map(|()| name.len()) }, policy)
                .classify(|error| if name.is_empty() {
                    Failure::permanent()
                } else {
                    error.classify()
                })
                .on_retry(|_, _| retries += 1),
            with_http_retry(|| async { Result::<_>::Ok(name.as_str()) }, policy),
            // The compiler cannot see that this error type is `'static` unless the call is wrapped.
            async {
                with_http_retry(
                    || async { Ok::<_, Box<dyn std::error::Error + Send + Sync>>(name.len()) },
                    policy,
                )
                .await
            },
            with_http_retry(|| async { anyhow::Ok(name.len()) }, policy)
                .on_retry(|_, _| drop(name.clone())),
        );
        assert_eq!(boxed.unwrap(), any.unwrap());
        (first.unwrap(), second.unwrap().len(), retries)
    });
    assert_eq!(task.await.unwrap(), (4, 4, 2));
}
