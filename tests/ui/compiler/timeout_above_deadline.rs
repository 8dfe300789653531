use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(deadline_ms = 8000, attempt_timeout_ms = 9000)]
pub async fn fetch() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
