use retry_runtime::ksef_retry;

#[ksef_retry]
pub async fn fetch1() -> Option<u8> {
    None
}

#[ksef_retry(deadline_ms = 5000)]
pub async fn fetch2() -> Option<u8> {
    None
}

fn main() {}
