use std::io::Write;
use std::pin::Pin;

use retry_runtime::{KsefApiError, ksef_retry};
use tokio::io::{AsyncWrite, AsyncWriteExt};

#[ksef_retry]
pub async fn blocking(out: &mut impl Write) -> Result<(), KsefApiError> {
    Ok(out.write_all(b"a chunk")?)
}

#[ksef_retry]
pub async fn pinned(mut out: Pin<&mut dyn AsyncWrite>) -> Result<(), KsefApiError> {
    Ok(out.write_all(b"a chunk").await?)
}

#[ksef_retry]
pub async fn buffer(out: &mut Vec<u8>) -> Result<(), KsefApiError> {
    out.extend_from_slice(b"a chunk");
    Ok(())
}

#[ksef_retry(carry_over = [out])]
pub async fn resuming(out: &mut impl Write) -> Result<(), KsefApiError> {
    Ok(out.write_all(b"a chunk")?)
}

fn main() {}
