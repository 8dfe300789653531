use retry_runtime::{KsefApiError, ksef_retry};

const STEEP: u8 = 11;

#[ksef_retry(backoff_factor = 0.5)]
pub async fn shrinking() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(backoff_factor = STEEP)]
pub async fn steep() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(backoff_factor = "1.5")]
pub async fn text() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
