use retry_runtime::{KsefApiError, ksef_retry};

pub struct Client(String);

impl Client {
    async fn refresh(&mut self) -> Result<(), KsefApiError> {
        Ok(())
    }

    async fn check(&self) -> Result<(), KsefApiError> {
        Ok(())
    }

    #[ksef_retry]
    pub async fn token(&mut self) -> Result<&str, KsefApiError> {
        self.refresh().await?;
        Ok(&self.0)
    }

    #[ksef_retry]
    pub async fn only_reads(&mut self) -> Result<&str, KsefApiError> {
        self.check().await?;
        Ok(&self.0)
    }
}

fn main() {}
