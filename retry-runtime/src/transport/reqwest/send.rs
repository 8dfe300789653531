use std::mem;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HeaderName, HeaderValue};
use reqwest::{RequestBuilder, Response};
use tokio::time::timeout;

use super::error::meaning;
use super::response::KsefResponse;
use super::write;
use crate::call::ledger::{self, Effects};
use crate::error::{ErrorKind, KsefApiError};
use crate::failure::Fate;
use crate::ksef::route;
use crate::telemetry::events;
use crate::transport::decode::{LONGEST_ERROR_BODY, is_firewall_page};
use crate::transport::foreign::convert;

const LONGEST_BODY: usize = 256 << 20;
/// A stalled explanation must not turn a 429 into a timeout, and lose its `Retry-After`.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(2);
static SYSTEM_WARNING: HeaderName = HeaderName::from_static("x-system-warning");

/// Sends a reqwest request so that a retrying call knows what it was and what became of it.
///
/// GET, HEAD, OPTIONS and KSeF's queries, logins and session closes are safe to repeat. Any other
/// request is a write, and an attempt in which a write may have reached the server is not repeated.
///
/// ```
/// use retry_runtime::{KsefApiError, SendKsef, ksef_retry};
///
/// #[ksef_retry(max_attempts = 5, attempt_timeout_ms = 30_000)]
/// async fn invoice(http: &reqwest::Client, url: &str) -> Result<String, KsefApiError> {
///     http.get(url).send_ksef().await?.text()
/// }
/// ```
pub trait SendKsef: Sized + sealed::Sealed {
    /// Sends the request and reads the whole body, up to 256 MiB.
    ///
    /// # Errors
    ///
    /// Any status but 2xx, [decoded](KsefApiError::from_response); a page of KSeF's firewall; a
    /// request that cannot be built or sent; a body that is cut short or too large.
    fn send_ksef(
        self,
    ) -> impl Future<Output = Result<KsefResponse, KsefApiError>> + Send + 'static {
        self.send_ksef_with_limit(LONGEST_BODY)
    }

    /// Like [`send_ksef`](Self::send_ksef), for a body of up to `max_bytes`.
    ///
    /// # Errors
    ///
    /// As for `send_ksef`.
    fn send_ksef_with_limit(
        self,
        max_bytes: usize,
    ) -> impl Future<Output = Result<KsefResponse, KsefApiError>> + Send + 'static;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for reqwest::RequestBuilder {}
}

impl SendKsef for RequestBuilder {
    fn send_ksef_with_limit(
        self,
        max_bytes: usize,
    ) -> impl Future<Output = Result<KsefResponse, KsefApiError>> + Send + 'static {
        send(self, max_bytes)
    }
}

async fn send(builder: RequestBuilder, max_bytes: usize) -> Result<KsefResponse, KsefApiError> {
    let (client, request) = builder.build_split();
    let request = request.map_err(|error| failed(&error))?;
    let credential = request.headers().get(AUTHORIZATION).cloned();
    let is_write = route::is_write(request.method().as_str(), request.url().path());
    let effects = if is_write { Effects::WRITE } else { Effects::REPEATABLE };

    // Recorded first, so that it stands if this future is dropped.
    ledger::record(effects);
    let (sent, was_redirected) = if is_write {
        write::send(&client, request).await
    } else {
        (client.execute(request).await, false)
    };
    let mut sent = sent.map_err(|error| failed(&error));
    let fate = match &sent {
        _ if was_redirected => Fate::Unknown,
        Ok(response) => Fate::of_status(response.status().as_u16()),
        Err(error) => error.inner().facts().fate,
    };
    if fate.had_no_effect() {
        ledger::retract(effects);
    }

    let wrote = is_write && !fate.had_no_effect();
    let result = match sent {
        Ok(ref mut response) => receive(response, max_bytes, wrote).await,
        Err(error) => Err(error),
    };
    let is_in_doubt =
        result.as_ref().is_err_and(|error| error.inner().facts().fate == Fate::Unknown);
    if !is_write && !fate.had_no_effect() && !is_in_doubt {
        ledger::retract(effects);
    }
    result.map_err(|error| {
        let error = without_credential(error, credential.as_ref());
        if wrote { error.after_write() } else { error }
    })
}

async fn receive(
    response: &mut Response,
    max_bytes: usize,
    wrote: bool,
) -> Result<KsefResponse, KsefApiError> {
    let (status, headers) = (response.status(), mem::take(response.headers_mut()));
    for warning in headers.get_all(&SYSTEM_WARNING) {
        events::system_warning(&String::from_utf8_lossy(warning.as_bytes()));
    }
    if !status.is_success() {
        // The status stands even if its explanation is lost.
        let body = timeout(ERROR_BODY_TIMEOUT, read(response, LONGEST_ERROR_BODY)).await;
        let body = body.ok().and_then(Result::ok).unwrap_or_default();
        return Err(KsefApiError::from_response(status, &headers, &body));
    }
    let body = read(response, max_bytes).await?;
    if is_firewall_page(&headers, &body) {
        return Err(KsefApiError::from_response(
            status,
            &headers,
            &body[..body.len().min(LONGEST_ERROR_BODY)],
        ));
    }
    Ok(KsefResponse { status, headers, body, wrote })
}

async fn read(response: &mut Response, max_bytes: usize) -> Result<Bytes, KsefApiError> {
    let too_large = || {
        let message = format!("the body is larger than the limit of {max_bytes} bytes");
        KsefApiError::new(ErrorKind::InvalidResponse, Fate::Unstated, message)
    };
    let announced =
        response.content_length().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    if announced > Some(max_bytes) {
        return Err(too_large());
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| failed(&error))? {
        // Most bodies come in one piece, which need not be copied.
        if body.is_empty() && announced == Some(chunk.len()) {
            return Ok(chunk);
        }
        let needed = body.len() + chunk.len();
        if needed > max_bytes {
            return Err(too_large());
        }
        if needed > body.capacity() {
            // Doubles as usual, but not past what is announced or allowed.
            let most = announced.unwrap_or(max_bytes).max(needed);
            body.reserve_exact(needed.saturating_mul(2).min(most) - body.len());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

fn failed(error: &reqwest::Error) -> KsefApiError {
    convert(error, &meaning(error))
}

/// Some servers quote the token that they reject.
fn without_credential(mut error: KsefApiError, header: Option<&HeaderValue>) -> KsefApiError {
    // A shorter one would match ordinary words.
    const SHORTEST: usize = 8;
    let credential = header.and_then(|header| header.to_str().ok()?.split_whitespace().next_back());
    if let Some(credential) = credential.filter(|credential| credential.len() >= SHORTEST) {
        let facts = error.facts_mut();
        let texts = facts.details.iter_mut().chain([&mut facts.message]);
        for text in texts.chain(&mut facts.detail_code).chain(&mut facts.request_id) {
            *text = text.replace(credential, "[token]");
        }
    }
    error
}
