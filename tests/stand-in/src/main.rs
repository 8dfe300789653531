//! Runs a stand-in with 300 invoices and no limits, and prints its URL, its refresh token and an
//! open session. It takes the first invoice in and then answers 500.

use ksef_stand_in::{Fault, REFRESH_TOKEN, StandIn};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let ksef = StandIn::unlimited().await;
    ksef.set_invoices(300);
    ksef.script("/sessions/online/", [Fault::Json(500).after()]);
    println!("{} {REFRESH_TOKEN} {}", ksef.url(), ksef.open_session());
    std::future::pending::<()>().await;
}
