//! The one message from a failed request or inner call to the attempts around it.

use smallvec::SmallVec;

use super::Failure;
use crate::budget::RetryBudget;
use crate::outcome::Outcome;

/// An attempt keeps the sum of those that it gets. An error can cross tasks, so it carries a copy.
#[derive(Clone, Default)]
pub(crate) struct Report {
    /// The status and attempts of a request whose failure, worth a retry, has gone to the body. Behind
    /// the middleware or the layer the body makes its own error, and only the status ties the two.
    pub(crate) request: Option<(Option<u16>, u32)>,
    /// It ended, after a retry, on a failure that is still worth one.
    pub(crate) has_given_up: bool,
    /// Why the call whose timing a request went by must not run its body again, outer loop or not.
    pub(crate) veto: Option<Veto>,
    /// What pays for a retry, whoever makes it.
    pub(crate) budget: Option<RetryBudget>,
    /// A limiter has acted on it, so no other does.
    pub(crate) has_blocked: bool,
    /// The ids of the breakers that have counted it.
    pub(crate) counted_by: SmallVec<[usize; 2]>,
    /// No breaker is to count it.
    pub(crate) is_no_outage: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Veto {
    pub(crate) outcome: Outcome,
    /// How many attempts further out that call is.
    pub(crate) depth: usize,
}

impl Report {
    /// For a copy of a failure that limiters and breakers have already had.
    pub(crate) fn of_a_copy() -> Self {
        Self { has_blocked: true, is_no_outage: true, ..Self::default() }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.request = other.request.or(self.request);
        self.has_given_up |= other.has_given_up;
        if let Some(veto) = other.veto {
            let first = self.veto.get_or_insert(veto);
            first.depth = first.depth.max(veto.depth);
        }
        self.budget = other.budget.clone().or(self.budget.take());
        self.has_blocked |= other.has_blocked;
        self.is_no_outage |= other.is_no_outage;
        self.add_breakers(other.counted_by.iter().copied());
    }

    pub(crate) fn add_breakers(&mut self, ids: impl Iterator<Item = usize>) {
        for id in ids {
            if !self.counted_by.contains(&id) {
                self.counted_by.push(id);
            }
        }
    }

    /// Pays for the retry of a failure, or says that it cannot be made.
    pub(crate) fn pay_for(&self, failure: &Failure) -> Result<(), Outcome> {
        let budget = self.budget.as_ref().filter(|_| failure.shows_strain());
        if budget.is_none_or(RetryBudget::spend) { Ok(()) } else { Err(Outcome::Budget) }
    }

    /// What it says to the attempt around the one that has it.
    pub(crate) fn one_further_out(mut self) -> Self {
        self.veto = self.veto.and_then(|it| Some(Veto { depth: it.depth.checked_sub(1)?, ..it }));
        self
    }

    /// The part that holds wherever the failure goes: to another task, or another caller.
    pub(crate) fn portable(self) -> Self {
        Self { request: None, veto: None, ..self }
    }
}
