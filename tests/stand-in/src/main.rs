//! Runs a stand-in with 12 invoices, whose queries are cut at 5. It takes the first invoice that is
//! sent and then answers 500. Prints its URL, its refresh token and an open session.

use ksef_stand_in::{Fault, REFRESH_TOKEN, StandIn};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let ksef = StandIn::start().await;
    ksef.set_invoices(12);
    ksef.set_most_records(5);
    ksef.script("/sessions/online/", [Fault::Json(500).after()]);
    println!("{} {REFRESH_TOKEN} {}", ksef.url(), ksef.open_session());
    std::future::pending::<()>().await;
}
