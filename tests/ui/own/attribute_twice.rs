use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(max_attempts = 5)]
#[ksef_retry(base_delay_ms = 100)]
pub async fn fetch() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
