use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(max_attempts = 0)]
pub async fn fetch() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
