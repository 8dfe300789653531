use retry_runtime::{KsefApiError, ksef_retry};
use tokio::task::JoinSet;

#[ksef_retry]
pub async fn function() -> Result<(), KsefApiError> {
    tokio::spawn(async {});
    Ok(())
}

#[ksef_retry(start_over = false)]
pub async fn method() -> Result<(), KsefApiError> {
    let mut tasks = JoinSet::new();
    tasks.spawn_local::<_>(async {});
    Ok(())
}

#[ksef_retry]
pub async fn in_a_macro() -> Result<(), KsefApiError> {
    drop(vec![[async {}].map(tokio::spawn)]);
    Ok(())
}

#[ksef_retry]
pub async fn a_process_is_no_task() -> Result<(), KsefApiError> {
    std::process::Command::new("true").spawn()?.wait()?;
    Ok(())
}

#[ksef_retry(max_attempts = 1)]
pub async fn one_attempt() -> Result<(), KsefApiError> {
    tokio::spawn(async {});
    Ok(())
}

fn main() {}
