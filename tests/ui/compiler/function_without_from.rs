use retry_runtime::{Failure, RetryPolicy, with_http_retry};

pub async fn parse() -> Result<u8, std::num::ParseIntError> {
    with_http_retry(|| async { "1".parse() }, RetryPolicy::default()).classify(|_| Failure::permanent()).await
}

fn main() {}
