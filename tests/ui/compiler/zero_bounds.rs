use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(deadline_ms = 0)]
pub async fn fetch1() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(attempt_timeout_ms = 0)]
pub async fn fetch2() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
