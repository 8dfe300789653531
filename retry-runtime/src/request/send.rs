//! The path of one request: slot, token, exchange, and again if it may be retried in place.

use std::pin::pin;
use std::task::{Context, Poll};

use http::header::{AUTHORIZATION, CONTENT_LENGTH, HeaderValue};

use super::flight::Flight;
use super::notices;
use super::options::{Bearer, Hooks, Options, ReadMode, Tokens};
use super::receive::{Behind, Failed, Received};
use super::secrets::Secrets;
use super::target::{self, Safety, Target};
use super::timer::Timer;
use super::transport::{Redirects, Sent, Transport};
use crate::call::{frame, inherited_limiters};
use crate::decide;
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::policy::RetryPolicy;
use crate::telemetry::Name;

pub(crate) async fn send<T: Transport>(
    transport: &mut T,
    mut request: T::Request,
    target: Target,
    options: Options<'_>,
) -> Result<Received<T::Body>, Failed<T>> {
    if target.lacks_length {
        T::headers_mut(&mut request).entry(CONTENT_LENGTH).or_insert(HeaderValue::from_static("0"));
    }
    let mut sender = Sender::new::<T>(&request, target, options);
    // What the caller gets if the next attempt is ruled out.
    let mut behind = None;
    let mut has_renewed = false;
    loop {
        let (mut failed, spare) = match sender.admit(has_renewed).await {
            Err(refusal) => {
                return Err(Failed { error: sender.flight.end_unadmitted(refusal), behind });
            }
            Ok(Err(no_token)) => (no_token.into(), Some(request)),
            Ok(Ok(token)) => {
                let mut spare = sender.may_repeat.then(|| T::copy(&request)).flatten();
                let exchange = sender.exchange(transport, request, spare.as_mut(), token.as_ref());
                let (failed, was_redirected) = match exchange.await {
                    (Ok(received), _) => return Ok(received),
                    (Err(failed), was_redirected) => (failed, was_redirected),
                };
                has_renewed =
                    decide::rejects_token(failed.error.status_code(), was_redirected, has_renewed)
                        && sender.reject(token.as_ref());
                match spare {
                    Some(spare) if has_renewed => {
                        sender.flight.leave(false);
                        request = spare;
                        continue;
                    }
                    spare => (failed, spare),
                }
            }
        };
        if sender.reading != ReadMode::Ahead {
            failed.behind = None;
        }
        let (Some(retry), Some(spare)) =
            (sender.flight.retry_or_report(&failed.error, spare.is_some()), spare)
        else {
            return Err(failed);
        };
        if let Some(hooks) = sender.hooks {
            hooks.on_retry(&failed.error, &retry);
        }
        (request, behind) = (spare, failed.behind);
    }
}

struct Sender<'a> {
    flight: Flight<'a>,
    timer: Timer,
    target: Target,
    reading: ReadMode,
    /// False without an adapter or a call: nothing could retry the request, so it is not copied.
    may_repeat: bool,
    tokens: Option<&'a dyn Tokens>,
    hooks: Option<&'a dyn Hooks>,
}

impl<'a> Sender<'a> {
    fn new<T: Transport>(request: &T::Request, target: Target, options: Options<'a>) -> Self {
        let Options { reading, plan, name, mut controls, tokens, hooks } = options;
        let own = plan.map_or(RetryPolicy::ONCE, |plan| plan.policy);
        let (call, timeout, is_deadline_set) = frame::with(|frames| {
            let head = T::head(request);
            let host = (head.address.host, head.address.port);
            for limiter in inherited_limiters(frames, host, |it| target::is_counted_by(it, &head)) {
                controls.gates_mut().permits.add(limiter.clone());
            }
            let timeouts = frames.governing().filter_map(|it| it.plan.policy.attempt_timeout());
            let mut calls = frames.governing().zip(frames.bounding());
            let is_deadline_set = calls.any(|(it, _)| it.plan.policy.deadline().is_some());
            (frames.innermost_call().map(|call| call.plan.name), timeouts.min(), is_deadline_set)
        });
        controls.start(own.deadline().filter(|_| !is_deadline_set), true);
        let timer = Timer::new(timeout.or(own.attempt_timeout()), plan.is_some(), &target);
        let (name, own_plan) = (call.unwrap_or(Name::Given(name)), plan.filter(|_| call.is_none()));
        let flight = Flight::new(name, own_plan, controls, &target, reading == ReadMode::Ahead);
        Self {
            flight,
            timer,
            target,
            reading,
            may_repeat: plan.is_some() || call.is_some(),
            tokens,
            hooks,
        }
    }

    /// Waits until the request holds its slots and a token that is still good after that wait.
    /// The outer error is a refusal, and the inner one is the token source's.
    async fn admit(
        &mut self,
        mut needs_fresh_token: bool,
    ) -> Result<Result<Option<Bearer>, KsefApiError>, KsefApiError> {
        let mut awaited = None;
        loop {
            self.flight.admit().await?;
            let Some(tokens) = self.tokens else { return Ok(Ok(None)) };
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

    /// Has the token renewed after a 401, if it was the adapter's.
    fn reject(&self, token: Option<&Bearer>) -> bool {
        self.tokens.zip(token).map(|(tokens, token)| tokens.reject(token.number)).is_some()
    }

    /// Sends once and reads the answer. It also says whether the request was redirected.
    async fn exchange<T: Transport>(
        &mut self,
        transport: &mut T,
        mut request: T::Request,
        mut spare: Option<&mut T::Request>,
        token: Option<&Bearer>,
    ) -> (Result<Received<T::Body>, Failed<T>>, bool) {
        let Self { flight, timer, target, .. } = self;
        let own = spare.is_none().then(|| {
            let head = T::head(&request);
            (head.headers.clone(), head.address.query.to_owned())
        });
        let token = token.map(|token| &token.header);
        if let Some(token) = token {
            T::headers_mut(&mut request).insert(AUTHORIZATION, token.clone());
        }
        let secrets = |transport: &T, spare: Option<&T::Request>| {
            let own = own.as_ref().map(|(headers, query)| (headers, &**query));
            let carried = spare.map(T::head).map(|head| (head.headers, head.address.query));
            Secrets::of(transport, carried.or(own), token)
        };

        let is_write = target.safety == Safety::Write;
        let redirects = match (is_write, token, spare.as_deref_mut()) {
            (false, None, _) => Redirects::Nothing,
            (false, Some(_), Some(spare)) => Redirects::BehindA401(spare),
            _ => Redirects::All,
        };
        let before = flight.mark_sent(timer.start());
        let sent = {
            let mut sending = pin!(transport.send(request, redirects));
            let step = |cx: &mut Context<'_>| match sending.as_mut().poll(cx) {
                Poll::Ready(sent) => Poll::Ready(Ok(sent)),
                Poll::Pending => timer.poll_expiry(cx).map(Err),
            };
            flight.drive(step).await
        };
        let was_redirected = sent.as_ref().is_ok_and(|sent| sent.was_redirected);
        // Whatever the target of a redirect says, the first server has taken the write.
        let delivery = |shown| if is_write && was_redirected { Delivery::Unknown } else { shown };

        let (mut failed, delivery) = match sent {
            Ok(Sent { result: Ok(response), .. }) => {
                let delivery = delivery(Delivery::of_status(response.status().as_u16()));
                flight.mark_answered(before, delivery);
                if notices::are_in(response.headers()) {
                    notices::log(
                        response.headers(),
                        flight.name,
                        target.route,
                        &secrets(transport, spare.as_deref()),
                    );
                }
                let mut received = Received::new(response, is_write);
                let read = {
                    let mut reading =
                        pin!(received.read::<T>(self.reading, target.route.is_some(), timer));
                    flight.drive(|cx| reading.as_mut().poll(cx)).await
                };
                let failed = match read {
                    Ok(None) => {
                        flight.mark_ended(before, delivery, true);
                        flight.leave(true);
                        return (Ok(received), was_redirected);
                    }
                    // Do not hand this response on: the caller would take the firewall's 2xx page
                    // for the document that it asked for.
                    Ok(Some(error))
                        if error.kind() == ErrorKind::Firewall
                            && received.head.status.is_success() =>
                    {
                        error.into()
                    }
                    Ok(Some(error)) => Failed::with(error, Behind::Response(received)),
                    Err(cutoff) => cutoff.into(),
                };
                // A good status whose body breaks off is no clear answer.
                let is_cut_short = failed.error.inner().facts().delivery == Delivery::Unknown;
                (
                    failed,
                    if is_cut_short && !delivery.had_no_effect() {
                        Delivery::Unknown
                    } else {
                        delivery
                    },
                )
            }
            Ok(Sent { result: Err(error), .. }) => {
                let failed = Failed::with(T::explain(&error), Behind::Error(error));
                let delivery = delivery(failed.error.inner().facts().delivery);
                (failed, delivery)
            }
            Err(cutoff) => (cutoff.into(), Delivery::Unknown),
        };
        secrets(transport, spare.as_deref()).remove_from_error(&mut failed.error);
        if flight.mark_ended(before, delivery, false) {
            failed.error = failed.error.of_write();
        }
        if let Some(hooks) = self.hooks {
            hooks.judge(&mut failed.error);
        }
        (Err(failed), was_redirected)
    }
}
