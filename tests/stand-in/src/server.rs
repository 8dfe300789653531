//! Accepts connections, and puts limits and faults in front of the routes.

use std::io;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::request::Parts;
use axum::response::Response;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rand::RngExt;
use rand::seq::IndexedRandom;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::{Fault, Seen, Shared, State, routes};

pub(crate) async fn serve(listener: TcpListener, router: Router, state: Shared) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        socket.set_nodelay(true).expect("a TCP socket");
        // Closing then sends a reset, as a crashing server would.
        socket.set_zero_linger().expect("a TCP socket");
        let (router, state) = (router.clone(), state.clone());
        let service = service_fn(move |request| handle(request, router.clone(), state.clone()));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn handle(request: Request<Incoming>, router: Router, state: Shared) -> io::Result<Response> {
    let (head, body) = request.into_parts();
    let body = to_bytes(Body::new(body), usize::MAX).await.map_err(io::Error::other)?;
    let fault = state.lock().receive(&head, body.clone());
    let request = Request::from_parts(head, Body::from(body));
    match fault {
        None => Ok(router.oneshot(request).await.unwrap_or_else(|never| match never {})),
        Some(Fault::After(fault)) => {
            let _lost = router.oneshot(request).await;
            fault.answer().await
        }
        Some(fault) => fault.answer().await,
    }
}

impl State {
    fn receive(&mut self, head: &Parts, body: Bytes) -> Option<Fault> {
        let target = &head.uri.to_string();
        let windows = self.windows.get_mut(routes::group_of(target));
        let wait = windows.and_then(|windows| windows.arrive().err());
        let fault = match wait {
            Some(wait) => Some(Fault::TooManyRequests(wait.as_secs())),
            None => self.next_fault(target),
        };
        self.seen.push(Seen {
            target: target.to_owned(),
            fault: fault.clone(),
            headers: head.headers.clone(),
            body,
            over_limit: wait.is_some(),
        });
        fault
    }

    fn next_fault(&mut self, target: &str) -> Option<Fault> {
        let mut scripts = self.scripts.iter_mut().filter(|(part, _)| target.contains(part));
        if let Some(scripted) = scripts.find_map(|(_, faults)| faults.pop_front()) {
            return scripted;
        }
        let (rng, share, faults) = self.random.as_mut()?;
        if rng.random_bool(*share) { faults.choose(rng).cloned() } else { None }
    }
}
