use retry_runtime::{Classify, ksef_retry};

#[derive(Classify)]
pub struct AppError;

#[ksef_retry(deadline_ms = 5000)]
pub async fn fetch() -> Result<(), AppError> {
    Ok(())
}

fn main() {}
