//! Sends a read or a write through an adapter with a token, to a server that answers as the input
//! says: a status byte, a header byte, the header's value and the body, for each answer.

#![no_main]

use std::future::ready;
use std::sync::{Arc, Mutex};

use http::{HeaderValue, Request, Response};
use retry_runtime::{AccessToken, Adapter, KsefLimiters};
use tower::{Layer, ServiceExt, service_fn};

const STATUSES: [u16; 9] = [200, 302, 400, 401, 403, 408, 429, 500, 503];
const HEADERS: [&str; 6] =
    ["retry-after", "x-ratelimit-reset", "x-system-warning", "sunset", "content-type", "date"];
const BASE: &str = "http://ksef.test/v2";

fn answer(script: &[u8]) -> Response<String> {
    let [status, header, rest @ ..] = script else { return Response::default() };
    let mut lines = rest.splitn(2, |&byte| byte == b'\n');
    let mut response = Response::builder().status(STATUSES[usize::from(*status) % STATUSES.len()]);
    if let Ok(value) = HeaderValue::from_bytes(lines.next().unwrap_or_default()) {
        response = response.header(HEADERS[usize::from(*header) % HEADERS.len()], value);
    }
    response.body(String::from_utf8_lossy(lines.next().unwrap_or_default()).into()).unwrap()
}

async fn send(is_write: bool, path: String, token: String, answers: Vec<Response<String>>) {
    let adapter = Adapter::ksef(BASE, KsefLimiters::new().context("a")).unwrap();
    let adapter = adapter.token_source(move || ready(Ok(AccessToken::new(&token))));
    let (answers, given) = (Arc::new(Mutex::new(answers)), Arc::new(Mutex::new(Vec::new())));
    let log = given.clone();
    let service = service_fn(move |_| {
        let answer = answers.lock().unwrap().pop().unwrap_or_default();
        log.lock().unwrap().push(answer.status().as_u16());
        ready(Ok::<_, std::io::Error>(answer))
    });
    let request = Request::builder().method(if is_write { "PATCH" } else { "GET" });
    let Ok(request) = request.uri(format!("{BASE}/{path}")).body(String::new()) else { return };
    drop(adapter.layer(service).oneshot(request).await);

    let given = given.lock().unwrap();
    // Three attempts, each with one more sending after a 401.
    assert!(given.len() <= 6);
    let repeated = &given[..given.len().saturating_sub(1)];
    assert!(repeated.iter().all(|&it| matches!(it, 401 | 429) || (it >= 500 && !is_write)));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&first, rest)) = input.split_first() else { return };
    let mut parts = rest.split(|&byte| byte == 0xff);
    let mut text = || String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    let (path, token) = (text(), text());
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(send(first % 2 == 1, path, token, parts.map(answer).collect()));
});
