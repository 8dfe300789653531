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
/// `?` and `return` end the attempt. Annotate the function that sends **one request**.
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `max_attempts` | 3 | attempts in all, the first included |
/// | `base_delay_ms` | 1000 | first backoff wait, and the shortest wait after a `Retry-After` |
/// | `max_delay_ms` | 10000 | longest backoff wait |
/// | `max_retry_after_ms` | 30000 | longest wait on a `Retry-After`, without a limiter |
/// | `jitter_ms` | a tenth of the base | most random extra wait |
/// | `full_jitter` | false | draw the whole wait from 0 to the backoff |
/// | `deadline_ms` | none | bound on the whole call |
/// | `attempt_timeout_ms` | none | bound on one attempt |
/// | `policy = expr` | | a `RetryPolicy`, in place of all the above |
/// | `idempotent` | by the request | `true`: its writes may be repeated; `false`: the body is a write |
/// | `retry_codes = [21165]` | | detail codes to retry although they come with a 4xx |
/// | `classify = expr` | `Classify` | a `Fn(&E) -> Failure` |
/// | `on_retry = expr` | | a `FnMut(&E, &Retry)`, called before each wait |
/// | `cancel = expr` | | a future; when it is ready the call ends |
/// | `limit = expr` | | a `Limiter` |
/// | `breaker = expr` | | a `Breaker` |
/// | `name = "…"` | the function's path | the name in events and metrics |
/// | `crate = path` | `::retry_runtime` | for a renamed or re-exported crate |
///
/// Every attempt sees its owned arguments as the caller passed them: one that the body may move
/// or change is cloned for each attempt. Changes made through `&mut` stay made.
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
