use retry_runtime::ksef_retry;

pub struct Client;

#[ksef_retry]
impl Client {}

fn main() {}
