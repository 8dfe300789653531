use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry]
pub async fn reader(source: &mut impl std::io::Read) -> Result<String, KsefApiError> {
    Ok(std::io::read_to_string(source)?)
}

#[ksef_retry]
pub async fn owned_file(file: std::fs::File) -> Result<String, KsefApiError> {
    Ok(std::io::read_to_string(&file)?)
}

#[ksef_retry]
pub async fn shared_file(file: &std::fs::File) -> Result<String, KsefApiError> {
    Ok(std::io::read_to_string(file)?)
}

#[ksef_retry]
pub async fn iterator(parts: Option<&mut std::ops::Range<u8>>) -> Result<usize, KsefApiError> {
    Ok(parts.unwrap().count())
}

#[ksef_retry]
pub async fn async_reader(mut source: tokio::io::DuplexStream) -> Result<u8, KsefApiError> {
    Ok(tokio::io::AsyncReadExt::read_u8(&mut source).await?)
}

#[ksef_retry]
pub async fn stream(items: std::pin::Pin<&mut impl futures_util::Stream>) -> Result<usize, KsefApiError> {
    Ok(futures_util::StreamExt::count(items).await)
}

fn main() {}
