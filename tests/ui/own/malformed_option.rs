use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(5)]
pub async fn fetch1() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(max_attempts: 5)]
pub async fn fetch2() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(max_attempts)]
pub async fn fetch3() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(max_attempts = 5 base_delay_ms = 100)]
pub async fn fetch4() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
