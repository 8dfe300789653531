use std::future::pending;
use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

/// A way for a request to go wrong. The request has no effect, unless the fault is [`Fault::after`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This status, with KSeF's exception body.
    Json(u16),
    /// This status, with a gateway's page.
    Html(u16),
    /// KSeF's 429, with this `Retry-After` in seconds.
    TooManyRequests(u64),
    /// The connection is reset without an answer.
    Reset,
    /// No answer ever comes.
    Hang,
    /// This status, and a body that breaks off.
    CutOff(u16),
    /// This status, and a body that trickles for ever.
    Trickle(u16),
    /// This status, and a body that floods for ever, announced as this many bytes if any.
    Flood(u16, Option<u64>),
    /// Exactly this status, these headers and this body.
    Reply(u16, Vec<(String, String)>, Vec<u8>),
    /// The request takes effect, and then meets this fault.
    After(Box<Fault>),
}

impl Fault {
    /// This fault, once the request has taken effect.
    #[must_use]
    pub fn after(self) -> Self {
        Self::After(Box::new(self))
    }

    /// A redirect with this status.
    pub fn redirect(status: u16, location: &str) -> Self {
        Self::Reply(status, vec![("location".into(), location.into())], Vec::new())
    }

    /// This status and JSON.
    pub fn reply(status: u16, body: &serde_json::Value) -> Self {
        Self::Reply(
            status,
            vec![("content-type".into(), "application/json".into())],
            body.to_string().into(),
        )
    }

    /// KSeF's exception body, with this status and code.
    pub fn exception(status: u16, code: u32, description: &str) -> Self {
        Self::reply(
            status,
            &json!({"exception": {
                "exceptionDetailList": [{"exceptionCode": code, "exceptionDescription": description}],
                "serviceCode": "00-5f1e2d3c4b5a69788796a5b4c3d2e1f0-0f1e2d3c4b5a6978-00",
                "timestamp": "2026-10-01T10:00:00.0000000Z",
            }}),
        )
    }

    /// An error of Azure's storage, with this status and code.
    pub fn storage(status: u16, code: &str, message: &str) -> Self {
        let id = "3b1c2d4e-601e-0042-7a10-5c6d7e000000";
        let headers = [
            ("content-type", "application/xml"),
            ("x-ms-error-code", code),
            ("x-ms-request-id", id),
        ];
        let body = format!(
            "\u{feff}<?xml version=\"1.0\" encoding=\"utf-8\"?><Error><Code>{code}</Code>\
             <Message>{message}\nRequestId:{id}\nTime:2026-10-01T10:00:00.0000000Z</Message></Error>"
        );
        Self::Reply(
            status,
            headers.map(|(name, value)| (name.into(), value.into())).into(),
            body.into(),
        )
    }

    /// An error makes hyper drop the connection.
    pub(crate) async fn answer(self) -> io::Result<Response> {
        let chunk = |bytes: &'static [u8]| io::Result::Ok(Bytes::from_static(bytes));
        let (status, headers, body) = match self {
            Self::After(fault) => return Box::pin(fault.answer()).await,
            Self::Json(status) => {
                return Box::pin(
                    Self::exception(status, status.into(), "Nieoczekiwany błąd.").answer(),
                )
                .await;
            }
            Self::Reset => return Err(io::ErrorKind::ConnectionReset.into()),
            Self::Hang => pending().await,
            Self::Html(status) => {
                let page = format!(
                    "<html><body><h1>{status}</h1><script src=\"/_Incapsula_Resource\"></script></body></html>"
                );
                (status, vec![("content-type".into(), "text/html".into())], page.into())
            }
            Self::TooManyRequests(seconds) => {
                let details =
                    format!("Przekroczono limit żądań. Spróbuj ponownie po {seconds} sekundach.");
                let body = json!({"status": {"code": 429, "description": "Too Many Requests", "details": [details]}});
                let headers = [
                    ("content-type", "application/json".into()),
                    ("retry-after", seconds.to_string()),
                ];
                (
                    429,
                    headers.map(|(name, value)| (name.into(), value)).into(),
                    body.to_string().into(),
                )
            }
            Self::CutOff(status) => {
                let broken = stream::once(async {
                    // Lets the first part out before the connection goes.
                    sleep(Duration::from_millis(2)).await;
                    Err(io::ErrorKind::BrokenPipe.into())
                });
                let body = stream::iter([chunk(b"{\"referenceNu")]).chain(broken);
                let headers = [("content-type", "application/json"), ("content-length", "1000")];
                (
                    status,
                    headers.map(|(name, value)| (name.into(), value.into())).into(),
                    Body::from_stream(body),
                )
            }
            Self::Trickle(status) => {
                let drops = stream::repeat(()).then(move |()| async move {
                    sleep(Duration::from_millis(10)).await;
                    chunk(b" ")
                });
                (status, Vec::new(), Body::from_stream(drops))
            }
            Self::Flood(status, length) => {
                static WAVE: [u8; 1 << 14] = [b'['; 1 << 14];
                let headers = length.map(|length| ("content-length".into(), length.to_string()));
                (
                    status,
                    headers.into_iter().collect(),
                    Body::from_stream(stream::repeat_with(move || chunk(&WAVE))),
                )
            }
            Self::Reply(status, headers, body) => (status, headers, body.into()),
        };
        let response = headers.into_iter().fold(
            Response::builder().status(status),
            |response, (name, value): (String, String)| response.header(name, value),
        );
        response.body(body).map_err(io::Error::other)
    }
}
