use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(max_atempts = 5)]
pub async fn fetch1() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(maxAttempts = 5)]
pub async fn fetch2() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(max_retries = 5)]
pub async fn fetch3() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(timeout = 500)]
pub async fn fetch4() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(base_delay = 500)]
pub async fn fetch5() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(exponential = true)]
pub async fn fetch6() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
