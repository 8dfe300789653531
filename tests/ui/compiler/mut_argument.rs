use retry_runtime::{KsefApiError, ksef_retry};

pub struct Cursor(u32);

#[ksef_retry]
pub async fn fetch(mut cursor: Cursor) -> Result<(), KsefApiError> {
    cursor.0 += 1;
    Ok(())
}

fn main() {}
