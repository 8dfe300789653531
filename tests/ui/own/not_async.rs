use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry]
pub fn fetch() -> Result<(), KsefApiError> {
    Ok(())
}

pub fn caller() -> Result<(), KsefApiError> {
    fetch()
}

fn main() {}
