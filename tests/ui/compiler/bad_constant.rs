use retry_runtime::{KsefApiError, ksef_retry};

const ATTEMPTS: u32 = 1;

#[ksef_retry(max_attempts = ATTEMPTS - 1)]
pub async fn fetch<T>() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
