use retry_runtime::{KsefApiError, ksef_retry};

fn report(_: &KsefApiError) {}

#[ksef_retry(on_retry = report)]
pub async fn fetch1() -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(classify = |_| true)]
pub async fn fetch2() -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
