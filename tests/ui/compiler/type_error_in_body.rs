use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry]
pub async fn fetch() -> Result<u32, KsefApiError> {
    Ok("seven")
}

fn main() {}
