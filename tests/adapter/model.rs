//! A server that is a plain function, so that it can run on a paused clock.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use retry_runtime::{Adapter, KsefApiError};
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

use crate::Result;

pub const BASE: &str = "https://api.ksef.mf.gov.pl/v2";

pub type Answer = std::io::Result<Response<Full<Bytes>>>;

#[derive(Clone)]
pub struct Model {
    service: BoxCloneSyncService<Request<Full<Bytes>>, Response<Full<Bytes>>, std::io::Error>,
    arrivals: Arc<Mutex<Vec<Arrival>>>,
}

#[derive(Clone, Debug)]
pub struct Arrival {
    pub at: Instant,
    pub token: Option<String>,
}

impl Model {
    pub fn new<F>(answer: impl Fn(Request<Full<Bytes>>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        let (answer, arrivals) = (Arc::new(answer), Arc::<Mutex<Vec<_>>>::default());
        let log = arrivals.clone();
        let service = service_fn(move |request: Request<Full<Bytes>>| {
            log.lock().unwrap().push(Arrival { at: Instant::now(), token: token_of(&request) });
            answer(request)
        });
        Self { service: BoxCloneSyncService::new(service), arrivals }
    }

    /// Answers with these statuses, and then with 200.
    pub fn scripted(statuses: impl IntoIterator<Item = u16, IntoIter: Send + 'static>) -> Self {
        let statuses = Mutex::new(statuses.into_iter());
        Self::new(move |_| {
            std::future::ready(answer(statuses.lock().unwrap().next().unwrap_or(200), None))
        })
    }

    pub async fn send(
        &self,
        adapter: &Adapter,
        method: &str,
        url: &str,
        body: Bytes,
    ) -> Result<Bytes> {
        let request = Request::builder().method(method).uri(url).body(Full::new(body)).unwrap();
        let (head, body) = adapter.layer(self.service.clone()).oneshot(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        if head.status.is_success() {
            Ok(body)
        } else {
            Err(KsefApiError::from_response(head.status, &head.headers, &body))
        }
    }

    pub async fn get(&self, adapter: &Adapter, path: &str) -> Result<Bytes> {
        self.send(adapter, "GET", &format!("{BASE}{path}"), Bytes::new()).await
    }

    pub fn arrivals(&self) -> Vec<Arrival> {
        self.arrivals.lock().unwrap().clone()
    }

    pub fn tokens(&self) -> Vec<String> {
        self.arrivals().into_iter().filter_map(|arrival| arrival.token).collect()
    }
}

pub fn token_of(request: &Request<Full<Bytes>>) -> Option<String> {
    Some(
        request
            .headers()
            .get("authorization")?
            .to_str()
            .unwrap()
            .strip_prefix("Bearer ")?
            .to_owned(),
    )
}

pub fn answer(status: u16, retry_after: Option<u64>) -> Answer {
    let response = retry_after
        .into_iter()
        .fold(Response::builder(), |it, wait| it.header("retry-after", wait));
    response.status(status).body(Full::default()).map_err(std::io::Error::other)
}

pub fn plain_adapter() -> Adapter {
    Adapter::new(BASE).unwrap()
}
