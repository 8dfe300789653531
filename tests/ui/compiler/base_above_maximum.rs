use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(max_attempts = 5, base_delay_ms = 20_000)]
pub async fn fetch1() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(max_delay_ms = 500)]
pub async fn fetch2() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
