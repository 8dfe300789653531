//! `Adapter`, through each of the four clients.

mod base;
mod clients;
mod combinations;
mod dropped;
mod ecosystem;
mod fault_storm;
mod firms;
mod in_calls;
mod later;
mod model;
mod other_apis;
mod pacing;
mod random_limiters;
mod suite;
#[path = "../support/mod.rs"]
mod support;
mod timing;
mod token;
mod token_outages;
mod uploads;

type Result<T = (), E = retry_runtime::KsefApiError> = std::result::Result<T, E>;

/// Makes a test of each function for each client.
macro_rules! through_every_client {
    ($($test:ident)*) => {$(
        mod $test {
            $crate::through_every_client!(@each $test: reqwest_013 Reqwest013, reqwest_012 Reqwest012, middleware Middleware, tower Tower);
        }
    )*};
    (@each $test:ident: $($name:ident $via:ident),*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            super::$test($crate::clients::Via::$via).await;
        }
    )*};
}
use through_every_client;
