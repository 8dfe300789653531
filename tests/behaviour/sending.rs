use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{Classify, ErrorKind, KsefResponse, SendKsef, ksef_retry, with_http_retry};
use serde_json::Value;

use crate::Result;
use crate::support::{ClosedPort, client_for, ms, quick};

async fn get(fault: Fault, max_bytes: usize) -> Result<KsefResponse> {
    let ksef = StandIn::unlimited().await;
    ksef.script("/", [fault]);
    client_for(&ksef).get(ksef.url()).send_ksef_with_limit(max_bytes).await
}

async fn body(bytes: impl Into<Vec<u8>>) -> KsefResponse {
    get(Fault::Reply(200, Vec::new(), bytes.into()), usize::MAX).await.unwrap()
}

#[tokio::test]
async fn a_read_rides_out_every_transient_fault() {
    #[ksef_retry(max_attempts = 8, base_delay_ms = 1, attempt_timeout_ms = 500)]
    async fn download(http: &reqwest::Client, url: &str) -> Result<String> {
        http.get(format!("{url}/invoices/ksef/5213456784-1")).send_ksef().await?.text()
    }
    let ksef = StandIn::unlimited().await;
    let faults = [
        Fault::Json(500),
        Fault::Html(502),
        Fault::Reset,
        Fault::Hang,
        Fault::CutOff(200),
        Fault::CutOff(503),
    ];
    ksef.script("/ksef/", faults.into_iter().chain([Fault::TooManyRequests(0)]));
    assert!(download(&client_for(&ksef), ksef.url()).await.unwrap().contains("<P_2>5213456784-1<"));
    assert_eq!(ksef.seen("/").len(), 8);
}

#[tokio::test]
async fn the_stand_in_refuses_a_breach_as_ksef_does() {
    let ksef = StandIn::unlimited().await;
    ksef.set_limits("other", [-1, 1, -1]);
    let get = || client_for(&ksef).get(format!("{}/rate-limits", ksef.url())).send_ksef();
    get().await.unwrap();
    let error = get().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RateLimited);
    assert!((30..=60).contains(&error.retry_after().unwrap().as_secs()));
}

#[tokio::test]
async fn a_good_body_is_limited_in_size() {
    let large: Vec<u8> = (0..=250).cycle().take(3_000_000).collect();
    let reply = || Fault::Reply(200, Vec::new(), large.clone());
    assert_eq!(get(reply(), large.len()).await.unwrap().into_bytes(), large);
    for fault in [reply(), Fault::Flood(200, None)] {
        let error = get(fault, large.len() - 1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidResponse);
        assert!(error.message().contains("2999999 bytes"));
    }
    let ksef = StandIn::unlimited().await;
    ksef.script("/", [Fault::Flood(200, Some((256 << 20) + 1))]);
    assert!(
        client_for(&ksef)
            .get(ksef.url())
            .send_ksef()
            .await
            .unwrap_err()
            .message()
            .contains("268435456")
    );
}

#[tokio::test]
async fn a_broken_error_body_keeps_its_status() {
    for fault in [
        Fault::CutOff(429),
        Fault::Trickle(429),
        Fault::Flood(429, None),
        Fault::Flood(429, Some(1 << 30)),
    ] {
        assert_eq!(get(fault, usize::MAX).await.unwrap_err().kind(), ErrorKind::RateLimited);
    }
    assert_eq!(get(Fault::CutOff(200), usize::MAX).await.unwrap_err().kind(), ErrorKind::Network);
}

#[tokio::test]
async fn bodies_are_read_as_text_or_json() {
    #[derive(Debug, serde::Deserialize)]
    struct Session {
        #[expect(dead_code)]
        reference: String,
    }
    let marked = body("\u{feff}[1]").await;
    assert_eq!((marked.json::<[u8; 1]>().unwrap(), marked.text().unwrap().len()), ([1], 6));
    let invoice = "<?xml version=\"1.0\"?><Faktura>/_Incapsula_Resource</Faktura>";
    assert_eq!(body(invoice).await.bytes(), invoice.as_bytes());

    let errors =
        [body(*b"\xb3").await.text().unwrap_err(), body("{").await.json::<Value>().unwrap_err()];
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::InvalidResponse));
    assert!(
        body("{}")
            .await
            .json::<Session>()
            .unwrap_err()
            .message()
            .contains("missing field `reference`")
    );
}

#[tokio::test]
async fn a_request_that_cannot_be_built_is_permanent() {
    let http = reqwest::Client::new();
    for request in [
        http.post("not a url"),
        http.post("ftp://127.0.0.1/tokens"),
        http.post("http://127.0.0.1").header("a", "\n"),
    ] {
        let error = request.send_ksef().await.unwrap_err();
        assert_eq!((error.kind(), error.maybe_processed()), (ErrorKind::Client, false), "{error}");
    }
}

#[tokio::test]
async fn reqwests_own_errors_are_classified() {
    let (ksef, closed) = (StandIn::unlimited().await, ClosedPort::new());
    let http = client_for(&ksef);
    let cases = [
        (Fault::Json(503), true),
        (Fault::TooManyRequests(1), true),
        (Fault::Reset, true),
        (Fault::CutOff(200), true),
        (Fault::Hang, true),
        (Fault::Json(404), false),
        (Fault::Html(200), false),
    ];
    for (fault, is_transient) in cases {
        ksef.script("/", [fault]);
        let read = async {
            http.get(ksef.url())
                .timeout(ms(500))
                .send()
                .await?
                .error_for_status()?
                .json::<Value>()
                .await
        };
        let error = read.await.unwrap_err();
        assert_eq!(error.classify().is_transient(), is_transient, "{error:?}");
        assert_eq!(anyhow::Error::from(error).classify().is_transient(), is_transient);
    }
    let refused = with_http_retry(
        || async { Result::<_>::Ok(http.get(closed.url()).send().await?) },
        quick(),
    );
    let error = refused.await.unwrap_err();
    assert_eq!(
        (error.kind(), error.attempts(), error.maybe_processed()),
        (ErrorKind::Network, 3, false)
    );
}

#[tokio::test]
async fn a_streamed_write_keeps_its_length() {
    use tokio::io::{AsyncBufReadExt, BufReader};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = http.put(format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(request.body(reqwest::Body::wrap("part".to_owned())).send_ksef());

    let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
    let mut head = Vec::new();
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
        head.push(line);
    }
    assert!(head.contains(&"content-length: 4".to_owned()), "{head:?}");
}
