//! With no feature for its client, the library still does not send an invoice twice.

mod server;

use retry_runtime::ksef_retry;

#[ksef_retry(base_delay_ms = 1)]
async fn post(url: &str) -> Result<(), Box<dyn std::error::Error>> {
    reqwest::Client::new().post(url).body("{}").send().await?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let url = server::start();
    for (path, attempts) in [("/sessions/online/1/invoices", 1), ("/invoices/query/metadata", 3)] {
        post(&format!("{url}{path}")).await.unwrap_err();
        assert_eq!(server::requests(), attempts, "{path}");
    }
}
