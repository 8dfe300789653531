use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(policy = retry_runtime::RetryPolicy::default(), max_attempts = 5)]
pub async fn fetch() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
