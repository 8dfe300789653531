//! The path of one request: slot, token, exchange, and again if it may be retried in place.

use std::pin::pin;

use super::flight::Flight;
use super::notices;
use super::options::{Bearer, Options, ReadMode};
use super::receive::{Behind, Failed, Received};
use super::secrets::Secrets;
use super::target::{Safety, Target};
use super::timer::Timer;
use super::transport::{Dispatch, Sent, Transport};
use crate::call::{Controls, Ending};
use crate::decide;
use crate::error::Delivery;

/// One request on its way.
pub(crate) struct Sender<'a, T> {
    pub(crate) transport: T,
    options: Options<'a>,
    flight: Flight<'a>,
    timer: Timer,
}

impl<'a, T: Transport> Sender<'a, T> {
    /// Call it from the request's first poll, so that it finds the calls around it.
    pub(crate) fn new(
        transport: T,
        (target, options, controls): (Target, Options<'a>, Controls),
    ) -> Self {
        let timer = Timer::new(options.plan, &target);
        let flight = Flight::new(&transport.head(), target, &options, controls);
        Self { transport, options, flight, timer }
    }

    pub(crate) async fn send(&mut self) -> Result<Received<T::Body>, Failed<T>> {
        // What the caller gets if the next attempt is ruled out.
        let mut behind = None;
        let mut has_renewed = false;
        loop {
            let mut failed = match self.admit(has_renewed).await {
                Err(refusal) => {
                    return Err(Failed { error: self.flight.end_unadmitted(refusal), behind });
                }
                Ok(Err(no_token)) => no_token.into(),
                Ok(Ok(token)) => {
                    let (failed, was_redirected) = match self.exchange(token.as_ref()).await {
                        Ok(received) => return Ok(received),
                        Err(failure) => failure,
                    };
                    has_renewed = decide::rejects_token(
                        failed.error.status_code(),
                        was_redirected,
                        has_renewed,
                    ) && self
                        .options
                        .tokens
                        .zip(token)
                        .map(|(tokens, it)| tokens.reject(it.number))
                        .is_some();
                    if has_renewed && self.transport.has_body() {
                        self.flight.leave(false);
                        continue;
                    }
                    failed
                }
            };
            failed.behind.take_if(|_| self.options.read_mode != ReadMode::Ahead);
            let Some(retry) = self.flight.retry_or_report(&failed.error, self.transport.has_body())
            else {
                return Err(failed);
            };
            self.options.hooks.inspect(|hooks| hooks.on_retry(&failed.error, &retry));
            behind = failed.behind;
        }
    }

    /// Waits until the request holds its slots and a token that is still good after that wait.
    /// The outer error is a refusal, and the inner one is the token source's.
    async fn admit(&mut self, mut needs_fresh_token: bool) -> Ending<Ending<Option<Bearer>>> {
        let mut awaited = None;
        loop {
            self.flight.admit().await?;
            let Some(tokens) = self.options.tokens else { return Ok(Ok(None)) };
            // A second 401 is final, and the wait for a slot may have outlasted the renewed token.
            needs_fresh_token = needs_fresh_token && !tokens.reject_if_in_doubt();
            if let Some(token) = tokens.current(awaited) {
                return Ok(Ok(Some(token)));
            }
            match Box::pin(self.flight.step_aside(tokens.renew())).await? {
                Ok(number) => awaited = Some(number),
                Err(error) => return Ok(Err(error)),
            }
        }
    }

    /// Sends once and reads the answer. A failure also says whether the request was redirected.
    async fn exchange(
        &mut self,
        token: Option<&Bearer>,
    ) -> Result<Received<T::Body>, (Failed<T>, bool)> {
        let Self { transport, options, flight, timer } = self;
        let (target, token) = (flight.target, token.map(|token| &token.header));
        let is_write = target.safety == Safety::Write;
        let before = flight.mark_sent(timer.start());
        let sent = {
            let mut sending = pin!(transport.send(Dispatch { target: &target, token }));
            flight.drive(|cx| timer.poll(sending.as_mut(), cx)).await
        };
        let was_redirected = sent.as_ref().is_ok_and(|sent| sent.was_redirected);
        // Whatever the target of a redirect says, the first server has taken the write.
        let is_taken = is_write && was_redirected;
        let mut known = is_taken.then_some(Delivery::Unknown);

        let mut failed = match sent {
            Ok(Sent { result: Ok(response), .. }) => {
                if !is_taken && Delivery::of_status(response.status().as_u16()).had_no_effect() {
                    known = Some(Delivery::Refused);
                    flight.mark_refused(before);
                }
                notices::log(response.headers(), flight.name, target.route, || {
                    Secrets::of(transport, token)
                });
                let mut received = Received::new(response, is_write);
                let read = {
                    let mut reading = pin!(received.read::<T>(options.read_mode, &target, timer));
                    flight.drive(|cx| reading.as_mut().poll(cx)).await
                };
                match read {
                    Ok(None) => {
                        flight.mark_ended(before, known.unwrap_or(Delivery::Unrelated), true);
                        flight.leave(true);
                        return Ok(received);
                    }
                    Ok(Some(error)) => Failed::with(error, Behind::Response(received)),
                    Err(error) => error.into(),
                }
            }
            Ok(Sent { result: Err(error), .. }) => {
                Failed::with(transport.explain(&error), Behind::Error(error))
            }
            Err(cutoff) => cutoff.into(),
        };
        Secrets::of(transport, token).remove_from_error(&mut failed.error);
        let delivery = known.unwrap_or(failed.error.inner().facts().delivery);
        if flight.mark_ended(before, delivery, false) {
            failed.error = failed.error.of_write();
        }
        options.hooks.inspect(|hooks| hooks.judge(&mut failed.error));
        Err((failed, was_redirected))
    }
}
