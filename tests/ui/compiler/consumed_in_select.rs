use retry_runtime::{KsefApiError, ksef_retry};

#[ksef_retry]
pub async fn wait(stop: tokio::sync::oneshot::Receiver<()>) -> Result<(), KsefApiError> {
    tokio::select! { _ = stop => Ok(()) }
}

fn main() {}
