use retry_runtime::{KsefApiError, ksef_retry};

trait Api {
    #[ksef_retry]
    async fn fetch(&self) -> Result<(), KsefApiError>;
}

fn main() {}
