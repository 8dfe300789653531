use retry_runtime::{KsefApiError, ksef_retry};

pub struct Cache(Option<String>);

impl Cache {
    #[ksef_retry]
    pub async fn get(&mut self) -> Result<&String, KsefApiError> {
        self.0 = Some("fresh".to_owned());
        Ok(self.0.as_ref().unwrap())
    }

    #[ksef_retry]
    pub async fn get_mut(&mut self) -> Result<&mut Option<String>, KsefApiError> {
        Ok(&mut self.0)
    }
}

fn main() {}
