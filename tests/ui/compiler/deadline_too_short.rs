use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(base_delay_ms = 2000, deadline_ms = 2000)]
pub async fn fetch() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
