//! The path of one request: slot, token, exchange, and again if it may be retried in place.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::task::coop::consume_budget;

use super::flight::Flight;
use super::notices;
use super::options::{Options, ReadMode};
use super::receive::{Failed, Received};
use super::secrets::Secrets;
use super::target::Target;
use super::token::Bearer;
use super::transport::{Dispatch, Head, Sent, Transport};
use crate::call::{Controls, Ending};
use crate::decide;
use crate::error::{Classify, Delivery};
use crate::telemetry::metrics;

/// One request on its way.
pub(crate) struct Sender<'a, T> {
    pub(crate) transport: &'a mut T,
    flight: Flight<'a>,
    /// The last sending got a 401, and another token is worth a try.
    has_renewed: bool,
}

impl<'a, T: Transport> Sender<'a, T> {
    /// `prepare` gives what the adapter, if any, makes of the request.
    pub(crate) fn new(
        transport: &'a mut T,
        prepare: impl FnOnce(&Head<'_>) -> (Target, Options<'a>, Controls),
    ) -> Self {
        Self { flight: Flight::new(transport, prepare), transport, has_renewed: false }
    }

    pub(crate) fn adds_a_token(&self) -> bool {
        self.flight.options.tokens.is_some()
    }

    pub(crate) async fn send(&mut self) -> Result<Received<T::Body>, Failed<T>> {
        // What the caller gets if the next attempt is ruled out.
        let mut behind = None;
        let failed = loop {
            let mut failed = match self.admit().await {
                Err(refusal) => {
                    break Failed { error: self.flight.end_unadmitted(refusal), behind };
                }
                Ok(Err(no_token)) => no_token.into(),
                Ok(Ok(ref token)) => match self.exchange(token.as_deref()).await {
                    Ok(received) => return Ok(received),
                    Err(_) if self.has_renewed && self.transport.has_body() => {
                        self.flight.leave(false);
                        continue;
                    }
                    Err(failed) => failed,
                },
            };
            let Self { transport, flight, has_renewed } = self;
            failed.behind.take_if(|_| flight.options.read_mode != ReadMode::Ahead);
            let retry = flight.retry_or_report(&failed.error, transport.has_body(), *has_renewed);
            let Some(retry) = retry else { break failed };
            flight.options.hooks.inspect(|hooks| hooks.on_retry(&failed.error, &retry));
            behind = failed.behind;
        };
        // Or a body that loops on refusals would never give way to the call around it.
        consume_budget().await;
        Err(failed)
    }

    /// Waits until the request has its slots, a good token and a ready client, all at once. The
    /// outer error is a refusal, and the inner one is the token source's.
    async fn admit(&mut self) -> Ending<Ending<Option<Arc<Bearer>>>> {
        let Self { transport, flight, has_renewed } = self;
        let (mut awaited, mut was_spared, mut needs_fresh_token) = (None, false, *has_renewed);
        loop {
            poll_fn(|cx| {
                let admitted = flight.poll_admission(cx);
                if admitted.is_pending() {
                    transport.release();
                }
                admitted
            })
            .await?;
            let mut token = None;
            if let Some(tokens) = flight.options.tokens {
                // A second 401 is final, and the wait for a slot may have outlasted the renewed token.
                needs_fresh_token = needs_fresh_token && !tokens.reject_if_in_doubt();
                token = tokens.current(awaited);
                if token.is_none() {
                    transport.release();
                    match Box::pin(flight.wait_for(tokens.renew(), || tokens.wanted())).await? {
                        Ok(number) => awaited = Some(number),
                        // A passing trouble fails only those whose turn has come.
                        Err(error)
                            if error.classify().transient
                                && !flight.controls.permits.are_all_held()
                                && !mem::replace(&mut was_spared, true) => {}
                        Err(error) => return Ok(Err(error)),
                    }
                    continue;
                }
            }
            if poll_fn(|cx| Poll::Ready(transport.poll_ready(cx).is_ready())).await {
                return Ok(Ok(token));
            }
            Box::pin(flight.wait_for(poll_fn(|cx| transport.poll_ready(cx)), || None)).await?;
        }
    }

    /// Sends once and reads the answer.
    async fn exchange(&mut self, token: Option<&Bearer>) -> Result<Received<T::Body>, Failed<T>> {
        let Self { transport, flight, has_renewed } = self;
        let before = flight.mark_sent();
        let mut sent = {
            let mut sending = pin!(transport.send(Dispatch { target: flight.target, token }));
            poll_fn(|cx| flight.poll_step(cx, |cx| sending.as_mut().poll(cx))).await
        };
        let was_redirected = sent.as_ref().is_ok_and(|sent| sent.was_redirected);
        // Whatever the target of a redirect says, the first server has taken the write.
        let mut known = (flight.target.is_write() && was_redirected).then_some(Delivery::Unknown);
        let read = match &mut sent {
            Ok(Sent { result: Ok(received), .. }) => {
                if known.is_none()
                    && Delivery::of_status(received.head.status.as_u16()).had_no_effect()
                {
                    // The mark is taken back at once, however slow the error's body is.
                    flight.mark_ended(before, *known.insert(Delivery::Refused), false);
                }
                let secrets = || Secrets::of(*transport, token);
                let (name, route) = (flight.options.name, flight.target.route);
                notices::log(&received.head.headers, name, route, secrets);
                received.read::<T>(flight).await
            }
            _ => Ok(None),
        };
        let mut failed = match (sent.map(|sent| sent.result), read) {
            (Ok(Ok(received)), Ok(None)) => {
                flight.mark_ended(before, known.unwrap_or(Delivery::Unrelated), true);
                metrics::attempt_ended(flight.options.name, None);
                flight.leave(true);
                return Ok(received);
            }
            (Ok(Ok(received)), Ok(Some(error))) => Failed::with(error, Ok(received)),
            (Ok(Err(error)), _) => Failed::with(transport.explain(&error), Err(error)),
            (Err(error), _) | (_, Err(error)) => error.into(),
        };
        Secrets::of(*transport, token).remove_from(&mut failed.error);
        let delivery = known.unwrap_or(failed.error.facts_mut().delivery);
        if flight.mark_ended(before, delivery, false) {
            failed.error = failed.error.of_write();
        }
        flight.options.hooks.inspect(|hooks| hooks.judge(&mut failed.error));
        metrics::attempt_ended(flight.options.name, Some(&failed.error.classify()));
        let is_rejected =
            decide::rejects_token(failed.error.status_code(), delivery, was_redirected);
        // A stream cannot go again, so the body that makes it runs again in its place.
        let is_second = *has_renewed || (!transport.has_body() && Flight::follows_a_401());
        let rejected = flight.options.tokens.zip(token).filter(|_| is_rejected);
        *has_renewed = rejected.is_some_and(|(tokens, it)| tokens.reject(it.number, is_second));
        Err(failed)
    }
}
