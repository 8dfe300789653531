use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry(carry_over = [raeder])]
pub async fn misspelt(_reader: &mut Vec<u8>) -> Result<(), KsefApiError> {
    Ok(())
}

#[ksef_retry(carry_over = _reader)]
pub async fn no_list(_reader: &mut Vec<u8>) -> Result<(), KsefApiError> {
    Ok(())
}

fn main() {}
