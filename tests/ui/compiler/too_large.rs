use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(max_delay_ms = 3_000_000_000)]
pub async fn fetch() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
