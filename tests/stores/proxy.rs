//! A link to Redis that can be slow, stall or drop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Up,
    /// Bytes are kept, and delivered when it is up again.
    Stalled,
    Down,
}

pub struct Proxy {
    pub port: u16,
    link: watch::Sender<Link>,
    scripts: Arc<AtomicUsize>,
}

impl Proxy {
    pub async fn start(target: u16, delay_each_way: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, (link, state)) =
            (listener.local_addr().unwrap().port(), watch::channel(Link::Up));
        let scripts = Arc::new(AtomicUsize::new(0));
        let count = scripts.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
                let ((from_client, to_client), (from_server, to_server)) =
                    (client.into_split(), server.into_split());
                let (mut state, count) = (state.clone(), count.clone());
                tokio::spawn(async move {
                    let [up, down] = [state.clone(), state.clone()];
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|&link| link == Link::Down) => {}
                        () = carry(from_client, to_server, delay_each_way, up, &count) => {}
                        () = carry(from_server, to_client, delay_each_way, down, &count) => {}
                    }
                });
            }
        });
        Self { port, link, scripts }
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }

    /// How many scripts have come from clients.
    pub fn scripts(&self) -> usize {
        self.scripts.load(Ordering::Relaxed)
    }
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    mut link: watch::Receiver<Link>,
    scripts: &AtomicUsize,
) {
    let (sender, mut on_the_way) = mpsc::unbounded_channel();
    let read = async {
        let mut buffer = vec![0; 1 << 20];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            scripts.fetch_add(
                buffer[..length].windows(6).filter(|it| it == b"\nEVAL\r").count(),
                Ordering::Relaxed,
            );
            sender.send((Instant::now() + delay, buffer[..length].to_vec())).unwrap();
        }
    };
    let write = async {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due).await;
            _ = link.wait_for(|&link| link == Link::Up).await;
            _ = to.write_all(&bytes).await;
        }
    };
    tokio::select! { () = read => {}, () = write => {} }
}
