use retry_runtime::{KsefApiError, ksef_retry};

pub struct Upload;

#[ksef_retry]
pub async fn fetch(upload: Upload) -> Result<(), KsefApiError> {
    drop(upload);
    Ok(())
}

fn main() {}
