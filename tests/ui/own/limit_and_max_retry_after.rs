use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(limit = limiter, max_retry_after_ms = 60_000)]
pub async fn fetch(limiter: &retry_runtime::Limiter) -> Result<(), KsefApiError> {
    Ok(drop(limiter.quota()))
}

fn main() {}
