//! One suite of limiter behaviour against each store, and what only one of them does.
//!
//! It has a harness of its own so that the Redis tests can be reported as ignored where
//! `redis-server` is missing. Under `CI` they always run.

mod disk_only;
mod processes;
mod proxy;
mod redis_only;
mod redis_unwell;
mod server;
mod suite;
#[path = "../support/mod.rs"]
mod support;
mod sync_example;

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
    if env::args().any(|argument| argument == "sync_invoices_itself") {
        return std::process::Termination::report(sync_example::example::main());
    }
    let (mut local, mut shared) = (Vec::new(), Vec::new());
    macro_rules! on_every_store {
        ($($test:ident)*) => {$(
            local.push(trial(format!("local::{}", stringify!($test)), async || {
                let ksef = KsefLimiters::new();
                suite::$test([ksef.clone(), ksef]).await;
            }));
            local.push(trial(format!("disk::{}", stringify!($test)), async || {
                let folder = tempfile::tempdir().unwrap();
                suite::$test([(); 2].map(|()| KsefLimiters::on_disk(&folder).unwrap())).await;
            }));
            shared.push(trial(format!("redis::{}", stringify!($test)), async || {
                let server = Server::start().await;
                suite::$test([server.limiters().await, server.limiters().await]).await;
            }));
        )*};
    }
    macro_rules! add {
        ($list:ident: $($test:path),* $(,)?) => {$($list.push(trial(stringify!($test).replace(' ', ""), $test));)*};
    }
    on_every_store! {
        windows_hold_and_callers_keep_their_order
        a_slot_is_held_until_a_window_after_its_attempt
        a_dropped_waiter_costs_nothing
        a_429_blocks_every_caller
        a_call_that_cannot_get_its_turn_is_refused
        update_applies_to_waiting_calls
        contexts_and_routes_count_apart
        a_request_can_need_two_shared_limiters
    }
    add![local:
        disk_only::a_restart_remembers_windows_and_blocks_with_no_flush,
        disk_only::a_version_1_folder_is_read,
        disk_only::damage_gives_an_event_and_what_is_left_still_counts,
        disk_only::a_file_that_cannot_be_used_leaves_the_processs_own_limits,
        disk_only::a_newer_format_is_left_untouched,
        disk_only::a_clock_that_was_put_back_gives_an_event,
        disk_only::a_context_id_names_no_path_and_the_folder_is_private,
        disk_only::the_folder_follows_use,
        disk_only::a_running_process_follows_a_file_that_another_has_rewritten,
        disk_only::the_file_of_a_request_that_never_ended_goes_too,
        disk_only::a_folder_that_was_deleted_is_made_again,
        disk_only::waiting_for_the_lock_does_not_stall_the_thread,
        disk_only::a_folder_that_cannot_be_created_is_an_error,
        disk_only::a_file_that_cannot_be_opened_is_an_error_that_names_it,
        disk_only::opening_a_folder_for_each_firm_sweeps_it_once,
        disk_only::a_lock_that_is_briefly_busy_twice_lets_nobody_into_a_block,
        disk_only::a_named_limiter_is_shared_and_meets_no_other,
        sync_example::killed_at_random_it_still_ends_with_every_invoice,
        sync_example::an_invoice_that_cannot_be_had_fails_the_run_and_is_not_forgotten,
        processes::four_processes_on_disk_keep_to_one_limit_while_others_are_killed,
    ];
    add![shared:
        redis_unwell::out_of_memory_gives_an_event_and_the_local_pace,
        redis_unwell::ends_are_delivered_when_the_link_is_back,
        redis_unwell::slots_are_asked_for_side_by_side,
        redis_unwell::a_key_of_the_wrong_type_affects_only_its_counter,
        redis_unwell::a_block_that_arrives_late_is_over,
        redis_unwell::a_permit_can_be_dropped_during_shutdown,
        redis_unwell::a_refusal_names_its_cause,
        redis_unwell::the_documented_acl_is_enough,
        redis_unwell::an_empty_namespace_is_shared_on_a_cluster,
        redis_unwell::sharing_resumes_after_a_stall_while_the_traffic_lasts,
        redis_unwell::our_own_queue_is_no_outage,
        redis_only::a_named_limiter_is_shared_under_a_key_of_its_own,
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
    // These tests mostly wait for real windows, so more can run at once than there are cores.
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(8);
    libtest_mimic::run(&arguments, local).exit_code()
}
