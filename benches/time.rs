//! Time for what reads a clock or takes a lock, beside the peers.

use std::time::Duration;

use divan::Bencher;
use futures_util::FutureExt;
use retry_runtime::{Limiter, Quota};
use throttle_net::{Hybrid, SlidingWindowLog};

/// Each sample is 1,000 calls, so microseconds read as nanoseconds a call.
#[divan::bench_group(min_time = 1)]
mod deadline {
    use retry_benches::calls::{self, Body, Ready, Yielding, repeat};

    macro_rules! contenders {
        ($($contender:ident)*) => {$(
            #[divan::bench(types = [Ready, Yielding])]
            fn $contender<B: Body>(bencher: divan::Bencher) {
                let runtime = retry_benches::runtime();
                bencher.bench_local(|| runtime.block_on(repeat(1000, calls::$contender::<B>)));
            }
        )*};
    }
    contenders!(bare attribute_with_deadline function_with_deadline backon_in_timeout);
}

/// Limits that are never reached, in windows short enough for old entries to leave.
const WINDOWS: [(u32, Duration); 3] = [
    (1 << 20, Duration::from_millis(1)),
    (1 << 21, Duration::from_millis(10)),
    (1 << 22, Duration::from_millis(100)),
];

#[divan::bench_group(threads = [1, 2], min_time = 1, sample_size = 10_000)]
mod three_window_acquire {
    use super::*;

    #[divan::bench]
    fn limiter(bencher: Bencher) {
        let limiter = Limiter::new(
            WINDOWS
                .into_iter()
                .fold(Quota::new(), |quota, (limit, window)| quota.per(limit, window)),
        );
        bencher.bench(|| drop(limiter.acquire().now_or_never().unwrap()));
    }

    #[divan::bench]
    fn throttle_net(bencher: Bencher) {
        let logs = WINDOWS.into_iter().map(|(limit, window)| SlidingWindowLog::new(limit, window));
        let hybrid = logs.fold(Hybrid::builder(), |hybrid, log| hybrid.limiter(log)).build();
        bencher.bench(|| hybrid.acquire().now_or_never().unwrap().unwrap());
    }
}

fn main() {
    divan::main();
}
