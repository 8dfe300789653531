//! The macros of [retry-runtime](https://docs.rs/retry-runtime). Depend on that crate, which
//! re-exports them.

mod classify;
mod retry;
mod tokens;

use proc_macro::TokenStream;

/// Makes an async function retry. Its settings are checked at compile time.
///
/// The function must return a `Result` whose error implements `Classify`. A 429, a 5xx, a timeout
/// and a lost connection are retried; any other error comes back at once, as does the last one.
/// `?` and `return` end the attempt.
///
/// ```
/// use retry_runtime::{KsefApiError, ksef_retry};
///
/// #[ksef_retry(max_attempts = 5, base_delay_ms = 2000, deadline_ms = 60_000)]
/// async fn fetch(statuses: &mut Vec<u16>) -> Result<&'static str, KsefApiError> {
///     match statuses.remove(0) {
///         200 => Ok("invoice"),
///         status => Err(KsefApiError::http(status, "no invoice")),
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// // The third attempt succeeds, after waits of about 2 s and 4 s.
/// assert_eq!(fetch(&mut vec![503, 429, 200]).await.unwrap(), "invoice");
/// // A 404 is not retried.
/// assert_eq!(fetch(&mut vec![404, 200]).await.unwrap_err().attempts(), 1);
/// # }
/// ```
///
/// A retry runs the body again. But once a request through an `Adapter` or `send_ksef()` has
/// succeeded, a later one that fails is retried by itself, and a write that may have reached the
/// server is not sent again unless you write `idempotent = true`. With another client, annotate a
/// function that sends one request.
///
/// # Options
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `max_attempts` | 3 | attempts in all, the first included |
/// | `base_delay_ms` | 1000 | first backoff wait, and the shortest wait after a `Retry-After` |
/// | `backoff_factor` | 2 | what each backoff wait is multiplied by, from 1 to 10 |
/// | `max_delay_ms` | 10000 | longest backoff wait |
/// | `max_retry_after_ms` | 30000 | longest wait on a `Retry-After`, without a limiter |
/// | `jitter_ms` | a tenth of the base | most random extra wait |
/// | `full_jitter` | false | draw the whole wait from 0 to the backoff |
/// | `deadline_ms` | none | bound on the whole call |
/// | `attempt_timeout_ms` | none | bound on one sending, or on an attempt that sends nothing |
/// | `policy = expr` | | a `RetryPolicy`, in place of all the above |
/// | `idempotent` | by the request | `true`: its writes may be repeated; `false`: the body is a write |
/// | `start_over` | false | run the body again even after two requests have worked, or an inner call gave up |
/// | `retry_codes = [21165]` | | detail codes to retry although they come with a 4xx |
/// | `classify = expr` | `Classify` | a `Fn(&E) -> Failure`, for the errors that the body returns |
/// | `into_error = expr` | `From` | a `Fn(KsefApiError) -> E`, for an error type of another crate |
/// | `on_retry = expr` | | a `FnMut(&E, &Retry)`, called before the wait for each new run of the body |
/// | `carry_over = [name]` | | arguments that a retry goes on with as the last attempt left them |
/// | `cancel = expr` | | a future; when it is ready the call ends |
/// | `limit = expr` | | a `Limiter` |
/// | `breaker = expr` | | a `Breaker` |
/// | `name = "…"` | the function's path | the name in events and metrics |
/// | `crate = path` | `::retry_runtime` | for a renamed or re-exported crate |
///
/// # Arguments
///
/// Every attempt sees its owned arguments as the caller passed them: one that the body may move
/// or change is cloned for each attempt. Changes made through `&mut` stay made. A writer behind
/// `&mut`, and a reader, an iterator or a stream that cannot be cloned, is a compile error unless
/// `carry_over` names it. So is a body that spawns a task, unless it has `start_over`.
///
/// The module `retry_runtime::manual::attribute` has the full rules.
///
/// # Panics
///
/// Outside a tokio runtime with its timer on, the function panics when it first has to wait, as
/// for a retry.
#[proc_macro_attribute]
pub fn ksef_retry(options: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    // Beside an error the item is still emitted, so that its callers go on compiling.
    retry::expand(options.into(), item.clone())
        .unwrap_or_else(|error| error.into_compile_error().into_iter().chain(item).collect())
        .into()
}

/// Implements `Classify` for an error enum or struct.
///
/// A variant defers to its first field that implements `Classify`, and is permanent if it has none.
/// `#[retry(transient)]` or `#[retry(permanent)]` on a variant, or on the type for all its
/// variants, overrides that. `#[retry(crate = path)]` on the type names a renamed crate.
#[proc_macro_derive(Classify, attributes(retry))]
pub fn derive_classify(input: TokenStream) -> TokenStream {
    classify::expand(&syn::parse_macro_input!(input)).into()
}
