use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(base_delay_ms = std::time::Duration::from_secs(2))]
pub async fn fetch1() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(limit = retry_runtime::Breaker::new())]
pub async fn fetch2() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(cancel = String::new())]
pub async fn fetch3() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
