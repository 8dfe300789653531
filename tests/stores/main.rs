//! One suite of limiter behaviour against both stores, and what only Redis does.
//!
//! It has a harness of its own so that the Redis tests can be reported as ignored where
//! `redis-server` is missing. Under `CI` they always run.

mod processes;
mod redis_only;
mod server;
mod suite;
#[path = "../support/mod.rs"]
mod support;

use std::env;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use retry_runtime::KsefLimiters;

use server::Server;

fn block_on(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

fn trial(name: String, test: impl AsyncFnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        block_on(test());
        Ok(())
    })
}

fn main() -> ExitCode {
    if let Ok(job) = env::var(processes::JOB) {
        block_on(processes::work(&job));
        return ExitCode::SUCCESS;
    }
    let (mut local, mut shared) = (Vec::new(), Vec::new());
    macro_rules! on_both_stores {
        ($($test:ident)*) => {$(
            local.push(trial(format!("local::{}", stringify!($test)), async || suite::$test(KsefLimiters::new()).await));
            shared.push(trial(format!("redis::{}", stringify!($test)), async || {
                let server = Server::start().await;
                suite::$test(server.limiters().await).await;
            }));
        )*};
    }
    macro_rules! on_redis {
        ($($test:path),* $(,)?) => {$(shared.push(trial(stringify!($test).replace(' ', ""), $test));)*};
    }
    on_both_stores! {
        windows_hold_and_callers_keep_their_order
        a_slot_is_held_until_a_window_after_its_attempt
        a_dropped_waiter_costs_nothing
        a_429_blocks_every_caller
        a_call_that_cannot_get_its_turn_is_refused
        update_applies_to_waiting_calls
        contexts_and_routes_count_apart
    }
    on_redis![
        redis_only::a_restart_remembers_windows_and_blocks,
        redis_only::calls_go_on_while_redis_is_stopped_and_share_again,
        redis_only::calls_go_on_while_redis_hangs,
        redis_only::keys_are_versioned_escaped_and_expire,
        redis_only::version_1_keys_are_read,
        redis_only::an_unused_slot_is_given_back,
        redis_only::a_slot_given_back_elsewhere_is_noticed,
        redis_only::one_hiccup_does_not_let_calls_into_a_block,
        processes::four_processes_never_exceed_a_window_together,
        processes::a_killed_process_frees_its_slots,
    ];

    let skip_redis = !server::is_installed() && env::var_os("CI").is_none();
    local.extend(shared.into_iter().map(|trial| trial.with_ignored_flag(skip_redis)));
    libtest_mimic::run(&Arguments::from_args(), local).exit_code()
}
