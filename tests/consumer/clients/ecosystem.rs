//! The manual's recipe under real progenitor code, the layer under octocrab, and mockall.

mod server;

use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use octocrab::{AuthState, OctocrabBuilder};
use retry_runtime::{Adapter, ErrorKind, KsefApiError, Limiter, Quota, ksef_retry};

progenitor::generate_api!(
    spec = "openapi.json",
    inner_type = reqwest_middleware::ClientWithMiddleware
);
include!("recipe.rs");

#[mockall::automock]
trait Api {
    async fn status(&self) -> Result<u16, KsefApiError>;
}

impl Api for String {
    #[ksef_retry(base_delay_ms = 1)]
    async fn status(&self) -> Result<u16, KsefApiError> {
        let status = reqwest::get(self).await?.error_for_status()?.status();
        Ok(status.as_u16())
    }
}

fn generated(url: &str, adapter: Adapter) -> Client {
    let http = reqwest_middleware::ClientBuilder::new(reqwest::Client::new());
    Client::new(url, http.with(adapter).build()).unwrap()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = server::start();
    let adapter = Adapter::new(&url)?;
    assert!(generated(&url, adapter.clone()).rate_limits().await.is_ok());
    assert_eq!(server::requests(), 2);

    let closed = adapter.clone().limit(Limiter::new(Quota::new().per_second(0)));
    match generated(&url, closed).rate_limits().await {
        Err(Error::CommunicationError(error)) => {
            assert_eq!(KsefApiError::from(error).kind(), ErrorKind::RateLimited);
        }
        _ => panic!("the limiter should have refused it"),
    }

    let hyper = legacy::Client::builder(TokioExecutor::new()).build_http();
    let github = OctocrabBuilder::new_empty().with_service(hyper).with_layer(&adapter);
    let status = github.with_auth(AuthState::None).build()?._get(&url).await?.status();
    assert_eq!((status.as_u16(), server::requests()), (200, 2));

    let mut mock = MockApi::new();
    mock.expect_status().once().returning(|| Ok(204));
    assert_eq!((mock.status().await?, url.status().await?, server::requests()), (204, 200, 2));
    Ok(())
}
