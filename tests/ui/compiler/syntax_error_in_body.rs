use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry]
pub async fn fetch() -> Result<u32, KsefApiError> {
    let count = ;
    Ok(count)
}

fn main() {}
