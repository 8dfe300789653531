mod server;

use retry_runtime::Adapter;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = server::start();
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(Adapter::new(&url)?)
        .build();
    let text = client.get(&url).send().await?.text().await?;
    assert_eq!((text.as_str(), server::requests()), ("ok", 2));
    Ok(())
}
