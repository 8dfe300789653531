//! Instructions for 1,000 successful calls or requests. Subtract `bare` or `plain` for what a
//! library adds.

use gungraun::{library_benchmark, library_benchmark_group, main};
use retry_benches::calls::{self, Ready, Yielding, repeat};
use retry_benches::sends::{Bench, Client, Request};
use tokio::runtime::Runtime;

macro_rules! successful_calls {
    ($($contender:ident),*) => {
        $(
            #[library_benchmark]
            #[bench::ready(retry_benches::runtime(), false)]
            #[bench::yielding(retry_benches::runtime(), true)]
            fn $contender(runtime: Runtime, yields: bool) -> Runtime {
                if yields {
                    runtime.block_on(repeat(1000, calls::$contender::<Yielding>));
                } else {
                    runtime.block_on(repeat(1000, calls::$contender::<Ready>));
                }
                runtime
            }
        )*
        library_benchmark_group!(name = call; benchmarks = $($contender),*);
    };
}
successful_calls!(bare, by_hand, attribute, function, tokio_retry, backon, backon_macros);

macro_rules! requests {
    ($($contender:ident: $client:ident),*) => {
        $(
            #[library_benchmark]
            #[bench::get(Bench::new(Client::$client, Request::Get))]
            #[bench::query(Bench::new(Client::$client, Request::Query))]
            #[bench::write(Bench::new(Client::$client, Request::Write(100)))]
            #[bench::megabyte(Bench::new(Client::$client, Request::Write(1_000_000)))]
            fn $contender(bench: Bench) -> Bench {
                bench.send(1000);
                bench
            }
        )*
        library_benchmark_group!(name = send; benchmarks = $($contender),*);
    };
}
requests!(
    plain: Plain, send_ksef: SendKsef, send_ksef_in_a_call: SendKsefInACall, reqwest_retry: ReqwestRetry,
    peer_stack: PeerStack, adapter: Adapter, adapter_in_a_call: AdapterInACall, middleware: Middleware,
    plain_012: Plain012, adapter_012: Adapter012, plain_hyper: PlainHyper, tower_stack: TowerStack, layer: Layer
);

main!(library_benchmark_groups = call, send);
