use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry]
pub async fn fetch(parts: impl Iterator<Item = u8>) -> Result<Vec<u8>, KsefApiError> {
    Ok(parts.collect())
}

fn main() {}
