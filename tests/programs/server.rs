//! A server that is a function of its script, and the wires over which reqwest reaches it.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use crate::program::Answer;
use crate::support::{ms, secs};

#[derive(Clone)]
pub struct Server {
    state: Arc<Mutex<State>>,
    start: Instant,
    stirred: Arc<Notify>,
}

pub struct State {
    pub urls: Vec<Url>,
    /// All that happened, in order and with its time.
    pub trace: Vec<String>,
}

pub struct Url {
    /// Last first.
    answers: Vec<Answer>,
    then: Answer,
    latency_ms: u64,
    pub asked: u32,
    /// How often it was not refused. A 5xx or a reset may come after a write has taken effect.
    pub applied: u32,
}

impl Url {
    pub fn new(answers: &[Answer], then: Answer, latency_ms: u64) -> Self {
        Self {
            answers: answers.iter().rev().copied().collect(),
            then,
            latency_ms,
            asked: 0,
            applied: 0,
        }
    }
}

impl Server {
    pub fn new(urls: impl Iterator<Item = Url>) -> Self {
        let state = Mutex::new(State { urls: urls.collect(), trace: Vec::new() });
        Self { state: state.into(), start: Instant::now(), stirred: Arc::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn trace(&self, what: std::fmt::Arguments<'_>) {
        self.state().trace.push(format!("{:>7} {what}", self.start.elapsed().as_millis()));
    }

    pub async fn answer<B>(self, request: http::Request<B>) -> io::Result<Response<Full<Bytes>>> {
        let number: usize = request.uri().path()[1..].parse().unwrap();
        let (answer, latency_ms) = {
            let url = &mut self.state().urls[number];
            let answer = url.answers.pop().unwrap_or(url.then);
            url.asked += 1;
            url.applied += u32::from(!matches!(answer, Answer::Wait(_) | Answer::Status(400..500)));
            (answer, url.latency_ms)
        };
        let (method, token) = (request.method(), request.headers().get("authorization"));
        let token = token.map(|token| String::from_utf8_lossy(token.as_bytes()));
        self.trace(format_args!("{method} /{number} {token:?} meets {answer:?}"));
        sleep(if answer == Answer::Hang { secs(200) } else { ms(latency_ms) }).await;
        self.stirred.notify_one();
        let response = match answer {
            Answer::Status(status) => Response::builder().status(status),
            Answer::Wait(seconds) => Response::builder().status(429).header("retry-after", seconds),
            Answer::Reset | Answer::Hang => return Err(io::ErrorKind::ConnectionReset.into()),
        };
        Ok(response.body(Full::default()).unwrap())
    }

    /// Runs a request, whose bytes may be on their way after each poll.
    pub async fn stirring<F: Future>(&self, request: F) -> F::Output {
        let mut request = pin!(request);
        poll_fn(|cx| {
            self.stirred.notify_one();
            request.as_mut().poll(cx)
        })
        .await
    }

    /// A client and base URL for the paused clock. reqwest takes no transport but a socket, and a
    /// local one passes bytes on at once. So a few turns of the runtime see them through, and the
    /// clock is held for that long.
    pub fn on_a_local_socket(&self, folder: &tempfile::TempDir) -> (reqwest::Client, String) {
        let (path, server) = (folder.path().join("socket"), self.clone());
        let listener = UnixListener::bind(&path).unwrap();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                server.serve(socket);
            }
        });
        let stirred = self.stirred.clone();
        tokio::spawn(async move {
            loop {
                stirred.notified().await;
                for _ in 0..8 {
                    yield_now().await;
                }
            }
        });
        let client = reqwest::Client::builder().unix_socket(path).pool_max_idle_per_host(0);
        (client.build().unwrap(), "http://api.test".to_owned())
    }

    pub async fn on_loopback(&self) -> (reqwest::Client, String) {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.clone());
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                server.serve(socket);
            }
        });
        (reqwest::Client::builder().no_proxy().build().unwrap(), url)
    }

    fn serve(&self, socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let server = self.clone();
        let service = hyper::service::service_fn(move |request| server.clone().answer(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}
