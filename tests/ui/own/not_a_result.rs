use retry_runtime::ksef_retry;

#[ksef_retry]
pub async fn fetch1() -> Option<u8> {
    None
}

fn main() {}
