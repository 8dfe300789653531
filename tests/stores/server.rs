//! A real `redis-server` on a free loopback port.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{Client, FromRedisValue};
use retry_runtime::KsefLimiters;
use tokio::time::sleep;

use crate::support::ms;

pub struct Server {
    pub port: u16,
    process: Child,
}

pub fn is_installed() -> bool {
    Command::new("redis-server").arg("--version").output().is_ok()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub async fn connect(port: u16) -> ConnectionManager {
    let config = ConnectionManagerConfig::new().set_max_delay(ms(50)).set_number_of_retries(200);
    let client = Client::open(format!("redis://127.0.0.1:{port}")).unwrap();
    ConnectionManager::new_with_config(client, config).await.unwrap()
}

impl Server {
    pub async fn start() -> Self {
        Self::start_on(free_port(), &[]).await
    }

    pub async fn start_on(port: u16, options: &[&str]) -> Self {
        let mut command = Command::new("redis-server");
        command
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()])
            .args(options);
        let server = Self {
            port,
            process: command.stdout(Stdio::null()).spawn().expect("redis-server is installed"),
        };
        sleep(ms(20)).await;
        assert_eq!(server.run::<String>(&["PING"]).await, "PONG");
        server
    }

    /// On a connection of their own, as another process would have.
    pub async fn limiters(&self) -> KsefLimiters {
        KsefLimiters::redis(connect(self.port).await, "office")
    }

    pub async fn run<T: FromRedisValue>(&self, command: &[&str]) -> T {
        redis::cmd(command[0])
            .arg(&command[1..])
            .query_async(&mut connect(self.port).await)
            .await
            .unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
