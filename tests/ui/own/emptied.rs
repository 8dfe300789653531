use retry_runtime::{KsefApiError, ksef_retry};

pub struct Outbox(Vec<u8>);

impl Outbox {
    #[ksef_retry]
    pub async fn flush(&mut self) -> Result<Vec<u8>, KsefApiError> {
        Ok(std::mem::take(&mut self.0))
    }

    #[ksef_retry]
    pub async fn replace(&mut self) -> Result<Vec<u8>, KsefApiError> {
        let pending = &mut self.0;
        Ok(std::mem::replace(pending, Vec::new()))
    }
}

#[ksef_retry]
pub async fn drain(pending: &mut Vec<u8>) -> Result<Vec<u8>, KsefApiError> {
    Ok(pending.drain(..).collect())
}

fn main() {}
