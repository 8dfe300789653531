use retry_runtime::ksef_retry;

pub struct AppError;

#[ksef_retry]
pub async fn fetch() -> Result<(), AppError> {
    Ok(())
}

fn main() {}
