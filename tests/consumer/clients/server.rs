//! What the crates in this folder share. Each has one HTTP client, and `.ci/consumer` runs it.

use std::io::Write;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};

static REQUESTS: AtomicU32 = AtomicU32::new(0);

pub fn requests() -> u32 {
    REQUESTS.swap(0, Ordering::SeqCst)
}

/// Resets the connection of a request for invoices. Others get a 503 and then a 200.
pub fn start() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v2", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().map(Result::unwrap) {
            let mut start = [0; 64];
            socket.peek(&mut start).unwrap();
            let is_first = REQUESTS.fetch_add(1, Ordering::SeqCst) == 0;
            // Closing with the request unread sends a reset.
            if !String::from_utf8_lossy(&start).contains("/invoices") {
                BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
                let status = if is_first { 503 } else { 200 };
                write!(
                    socket,
                    "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 2\r\n\r\nok"
                )
                .unwrap();
            }
        }
    });
    url
}
