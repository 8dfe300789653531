use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(max_attempts = attempts)]
pub async fn fetch(attempts: u32) -> Result<(), KsefApiError> {
    Err(KsefApiError::business(attempts, ""))
}

fn main() {}
