//! Runs a stand-in with 300 invoices and no limits, and prints its URL and refresh token.

use ksef_stand_in::{REFRESH_TOKEN, StandIn};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let ksef = StandIn::unlimited().await;
    ksef.set_invoices(300);
    println!("{} {REFRESH_TOKEN}", ksef.url());
    std::future::pending::<()>().await;
}
