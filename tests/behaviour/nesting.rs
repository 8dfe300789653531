use retry_runtime::{RetryPolicy, ksef_retry, with_http_retry};

use crate::Result;
use crate::support::{Flaky, status};

#[ksef_retry]
async fn inner(flaky: &Flaky) -> Result {
    flaky.call().await
}

#[ksef_retry(retry_codes = [21165])]
async fn outer(inner: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    inner().await
}

#[tokio::test(start_paused = true)]
async fn annotated_layers_do_not_multiply_attempts() {
    let flaky = &Flaky::failing(99);
    let error = outer(async || outer(async || Ok(inner(flaky).await?)).await).await.unwrap_err();
    assert_eq!(flaky.attempts(), 3);
    assert_eq!(error.downcast::<retry_runtime::KsefApiError>().unwrap().attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_outer_attribute_retries_what_the_inner_call_did_not() {
    #[ksef_retry(max_attempts = 1)]
    async fn single(flaky: &Flaky) -> Result {
        flaky.hit()
    }
    let flaky = &Flaky::failing(2);
    outer(async || Ok(single(flaky).await?)).await.unwrap();

    let flaky = &Flaky::with([status(503), status(400).with_detail_code(21165)]);
    outer(async || Ok(inner(flaky).await?)).await.unwrap();
    assert_eq!(flaky.attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn with_http_retry_is_a_deliberate_outer_loop() {
    let flaky = &Flaky::failing(99);
    with_http_retry(|| inner(flaky), RetryPolicy::default()).await.unwrap_err();
    assert_eq!(flaky.attempts(), 9);
}
