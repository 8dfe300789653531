//! How errors print. All outside text goes through `Clean`.

use std::fmt::{self, Debug, Display, Formatter};

use super::KsefApiError;
use super::cause::{Cause, History};
use crate::text::Clean;

impl Display for KsefApiError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let masker = &self.0.facts().unprinted;
        match self.status_code() {
            Some(status) => write!(f, "HTTP {status}")?,
            None => f.write_str(self.kind().describe())?,
        }
        if let Some(code) = self.detail_code() {
            write!(f, " [{}]", Clean(&masker.id(code)))?;
        }
        if !self.message().is_empty() {
            write!(f, ": {}", Clean(&masker.text(self.message())))?;
        }
        if let Some(id) = self.request_id() {
            write!(f, " (request id {})", Clean(&masker.id(id)))?;
        }
        Ok(())
    }
}

impl Debug for KsefApiError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const DETAILS_SHOWN: usize = 8;
        let masker = &self.0.facts().unprinted;
        let details: Vec<_> =
            self.details().iter().take(DETAILS_SHOWN).map(|it| masker.text(it)).collect();
        let context_keys = self.context().keys();
        f.debug_struct("KsefApiError")
            .field("kind", &self.kind())
            .field("status_code", &self.status_code())
            .field("detail_code", &self.detail_code().map(|it| masker.id(it)).as_deref().map(Clean))
            .field("message", &Clean(&masker.text(self.message())))
            .field("details", &details.iter().map(|text| Clean(text)).collect::<Vec<_>>())
            .field("request_id", &self.request_id().map(|it| masker.id(it)).as_deref().map(Clean))
            .field("retry_after", &self.retry_after())
            .field("context_keys", &context_keys.map(|key| Clean(key)).collect::<Vec<_>>())
            .field("attempts", &self.attempts())
            .field("maybe_processed", &self.maybe_processed())
            .finish()
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let History { attempts, maybe_processed, .. } = *self.history();
        let kind = self.facts().kind.describe();
        let plural = if attempts == 1 { "" } else { "s" };
        let note = if maybe_processed { ", maybe processed" } else { "" };
        write!(f, "{kind} after {attempts} attempt{plural}{note}")
    }
}

impl Debug for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
