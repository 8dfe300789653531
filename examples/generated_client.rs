//! The adapter as middleware, under a client that knows nothing of it.

use std::time::Duration;

use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{AccessToken, Adapter, KsefLimiters};

/// In the manner of `OpenAPI` Generator's Rust clients, with `supportMiddleware`.
mod generated {
    pub struct Configuration {
        pub base_path: String,
        pub client: reqwest_middleware::ClientWithMiddleware,
    }

    #[derive(Debug, thiserror::Error)]
    pub enum Error {
        #[error(transparent)]
        Middleware(#[from] reqwest_middleware::Error),
        #[error(transparent)]
        Reqwest(#[from] reqwest::Error),
        #[error("status {status}")]
        Response { status: u16, entity: serde_json::Value },
    }

    pub async fn get_invoice(configuration: &Configuration, number: &str) -> Result<String, Error> {
        let url = format!("{}/invoices/ksef/{number}", configuration.base_path);
        read(configuration.client.get(url).send().await?).await
    }

    pub async fn open_session(configuration: &Configuration) -> Result<String, Error> {
        let url = format!("{}/sessions/online", configuration.base_path);
        read(configuration.client.post(url).json(&serde_json::json!({})).send().await?).await
    }

    async fn read(response: reqwest::Response) -> Result<String, Error> {
        if response.status().is_success() {
            return Ok(response.text().await?);
        }
        Err(Error::Response { status: response.status().as_u16(), entity: response.json().await? })
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().without_time().init();
    let ksef = StandIn::start().await;
    ksef.script("/ksef/", [Fault::Html(502), Fault::CutOff(200)]);
    ksef.script("/sessions", [Fault::Json(500).after()]);

    let token = AccessToken::new(ksef.access_token());
    let adapter = Adapter::ksef(ksef.url(), KsefLimiters::new().context("5213456784"))?
        .token_source(move || std::future::ready(Ok(token.clone())));
    let http = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    let client = reqwest_middleware::ClientBuilder::new(http).with(adapter).build();
    let configuration = generated::Configuration { base_path: ksef.url().to_owned(), client };

    let invoice =
        generated::get_invoice(&configuration, "5213456784-20261001-000000000000-00").await?;
    println!("Downloaded {} bytes in {} requests.", invoice.len(), ksef.seen("/ksef/").len());

    // The write is not repeated, and the client gets the response for its own typed error.
    if let Err(generated::Error::Response { status, entity }) =
        generated::open_session(&configuration).await
    {
        let code = &entity["exception"]["exceptionDetailList"][0]["exceptionCode"];
        println!("Status {status} with code {code}. Sessions opened: {}.", ksef.open_sessions());
    }
    Ok(())
}
