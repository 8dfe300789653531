use retry_runtime::ksef_retry;

pub struct Invoice;

#[ksef_retry]
pub async fn fetch1() -> Invoice {
    Invoice
}

#[ksef_retry(deadline_ms = 5000)]
pub async fn fetch2() -> Invoice {
    Invoice
}

fn main() {}
