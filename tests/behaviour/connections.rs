//! Connections that no retry can mend. They use reqwest 0.12, which is the one built with TLS here.

use std::sync::Arc;

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use reqwest_012 as reqwest;
use retry_runtime::{
    Adapter, Breaker, BreakerState, Classify, ErrorKind, KsefApiError, SendKsef, ksef_retry,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tower::{Layer, ServiceExt};

use crate::Result;
use crate::support::ClosedPort;

/// A server whose certificate for `host` ends in `last_year`. Gives its URL and that certificate.
async fn tls_server(host: &str, last_year: i32) -> (String, reqwest::Certificate) {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new([host.to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let certificate = params.self_signed(&key).unwrap();
    #[expect(deprecated, reason = "a test server on loopback needs no post-quantum algorithms")]
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![certificate.der().clone()], key.into()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/certificates", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let acceptor = TlsAcceptor::from(Arc::new(config));
        while let Ok((socket, _)) = listener.accept().await {
            _ = acceptor.accept(socket).await;
        }
    });
    (url, reqwest::Certificate::from_der(certificate.der()).unwrap())
}

async fn proxy_that_wants_a_login() -> reqwest::Proxy {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = reqwest::Proxy::all(format!("http://{}", listener.local_addr().unwrap())).unwrap();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            _ = socket.read(&mut [0; 4096]).await;
            let answer = b"HTTP/1.1 407 Proxy Authentication Required\r\nconnection: close\r\n\r\n";
            _ = socket.write_all(answer).await;
        }
    });
    proxy
}

#[ksef_retry(base_delay_ms = 1, breaker = breaker)]
async fn post(http: &reqwest::Client, url: &str, breaker: &Breaker) -> Result {
    http.post(url).body("invoice").send_ksef().await.map(drop)
}

#[ksef_retry(base_delay_ms = 1, breaker = breaker)]
async fn get_plainly(http: &reqwest::Client, url: &str, breaker: &Breaker) -> Result {
    http.get(url).send().await?.error_for_status()?;
    Ok(())
}

async fn assert_permanent(http: reqwest::ClientBuilder, url: &str, cause: &str) {
    let (http, breaker) = (http.build().unwrap(), Breaker::new().failure_threshold(1));
    let adapter = Adapter::new(url).unwrap().breaker(breaker.clone());
    let errors = [
        post(&http, url, &breaker).await.unwrap_err(),
        get_plainly(&http, url, &breaker).await.unwrap_err(),
        adapter.send(http.get(url)).await.unwrap_err(),
    ];
    for error in errors {
        let facts = (error.kind(), error.attempts(), error.maybe_processed());
        assert_eq!(facts, (ErrorKind::Client, 1, false), "{error:?}");
        assert!(error.to_string().to_lowercase().contains(cause), "{error}");
    }
    assert_eq!(breaker.state(), BreakerState::Closed);
}

fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

#[tokio::test]
async fn a_bad_certificate_is_permanent_and_says_nothing_of_the_service() {
    let (url, _) = tls_server("127.0.0.1", 3000).await;
    assert_permanent(client(), &url, "unknownissuer").await;
    let error = client().build().unwrap().get(&url).send().await.unwrap_err();
    assert!(!KsefApiError::network(error).classify().is_transient());

    let (url, certificate) = tls_server("127.0.0.1", 2020).await;
    assert_permanent(client().add_root_certificate(certificate), &url, "expired").await;
    let (url, certificate) = tls_server("other.test", 3000).await;
    assert_permanent(client().add_root_certificate(certificate), &url, "not valid for name").await;
}

#[tokio::test]
async fn a_proxy_that_wants_a_login_is_permanent_with_or_without_a_tunnel() {
    let (proxy, closed) = (proxy_that_wants_a_login().await, ClosedPort::new());
    let tunnelled = closed.url().replace("http", "https");
    assert_permanent(client().proxy(proxy.clone()), &tunnelled, "proxy auth").await;
    assert_permanent(client().proxy(proxy), &closed.url(), "407").await;
}

#[tokio::test]
async fn https_on_a_client_without_tls_is_permanent_and_says_so() {
    let url = ClosedPort::new().url().replace("http", "https");
    let request = http::Request::get(&url).body(String::new()).unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http();
    let error = Adapter::new(&url).unwrap().layer(client).oneshot(request).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Client, 1));
    assert!(error.message().contains("built without TLS"), "{error}");
}

#[tokio::test]
async fn a_refused_connection_is_retried_whatever_words_its_url_has() {
    let (closed, breaker) = (ClosedPort::new(), Breaker::new());
    let url = format!("{}/certificates/limits", closed.url());
    let error = post(&client().build().unwrap(), &url, &breaker).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Network, 3));
}
