use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(full_jitter = true, jitter_ms = 300)]
pub async fn fetch() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
