use retry_runtime::{KsefApiError, ksef_retry};

pub struct Parts(Vec<u8>);

impl Parts {
    fn next(&mut self) -> Option<u8> {
        self.0.pop()
    }
}

#[ksef_retry]
pub async fn upload(parts: Parts) -> Result<Option<u8>, KsefApiError> {
    Ok(parts.next())
}

#[ksef_retry]
pub async fn append(items: Vec<u8>) -> Result<Vec<u8>, KsefApiError> {
    items.push(1);
    Ok(items)
}

#[ksef_retry]
pub async fn skip(rest: std::borrow::Cow<'_, str>) -> Result<usize, KsefApiError> {
    rest.to_mut().pop();
    Ok(rest.into_owned().len())
}

fn main() {}
