mod server;

use retry_runtime::{Adapter, KsefApiError, SendKsef, ksef_retry};

#[ksef_retry(base_delay_ms = 1)]
async fn get(url: &str) -> Result<String, KsefApiError> {
    reqwest::Client::new().get(url).send_ksef().await?.text()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), KsefApiError> {
    let url = server::start();
    assert_eq!((get(&url).await?.as_str(), server::requests()), ("ok", 2));
    let response = Adapter::new(&url)?.send(reqwest::Client::new().get(&url)).await?;
    assert_eq!((response.text()?.as_str(), server::requests()), ("ok", 2));
    Ok(())
}
