use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry]
pub async fn send(items: impl IntoIterator<Item = u8>) -> Result<Vec<u8>, KsefApiError> {
    Ok(Vec::from_iter(items))
}

// Following the advice compiles.
#[ksef_retry]
pub async fn advised(items: impl IntoIterator<Item = u8> + Clone) -> Result<Vec<u8>, KsefApiError> {
    Ok(Vec::from_iter(items))
}

fn main() {}
