use retry_runtime::{KsefApiError, ksef_retry};

pub struct Upload {
    body: Box<dyn std::io::Read>,
}

#[ksef_retry]
pub async fn send(upload: Upload) -> Result<String, KsefApiError> {
    let Upload { body } = upload;
    Ok(std::io::read_to_string(body)?)
}

fn main() {}
