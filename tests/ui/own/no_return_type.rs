use retry_runtime::ksef_retry;

#[ksef_retry]
pub async fn fetch() {
    println!("sent");
}

fn main() {}
