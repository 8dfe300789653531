use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(max_attempts = 5, max_attempts = 3)]
pub async fn fetch() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
