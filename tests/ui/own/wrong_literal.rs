use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(max_attempts = "5")]
pub async fn fetch1() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(max_attempts = -5)]
pub async fn fetch2() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(max_attempts = 5_000_000_000)]
pub async fn fetch3() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(base_delay_ms = 1.5)]
pub async fn fetch4() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(base_delay_ms = 2s)]
pub async fn fetch5() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(idempotent = "yes")]
pub async fn fetch6() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(name = 5)]
pub async fn fetch7() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(limit = 8)]
pub async fn fetch8() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(retry_codes = 21165)]
pub async fn fetch9() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(retry_codes = [21165, "21182"])]
pub async fn fetch10() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(crate = "retry_runtime")]
pub async fn fetch11() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
