//! The status that KSeF reports inside a 200.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::error::KsefApiError;
use crate::json;
use crate::progress::Progress;

/// The `status` object in the answer about a login, a session, an invoice or another operation.
///
/// Its codes look like HTTP statuses, but are not. Read it with [`Operation::progress`]. The
/// `/tokens/rev2` routes have a status of another form, whose code is a word.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KsefStatus {
    /// What it means depends on the operation.
    pub code: i32,
    /// KSeF's words for the code.
    pub description: String,
    /// Further explanations.
    pub details: Vec<String>,
    /// Values for a program, such as a duplicate's `originalKsefNumber`.
    pub extensions: BTreeMap<String, String>,
}

impl KsefStatus {
    /// A status without details or extensions.
    pub fn new(code: i32, description: impl Into<String>) -> Self {
        Self {
            code,
            description: description.into(),
            details: Vec::new(),
            extensions: BTreeMap::new(),
        }
    }
}

impl<'de> Deserialize<'de> for KsefStatus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let status = Value::deserialize(deserializer)?;
        let code = status.get("code").ok_or_else(|| de::Error::missing_field("code"))?;
        let code = json::integer(code).and_then(|code| code.try_into().ok()).ok_or_else(|| {
            de::Error::custom(format_args!(
                "{} the status's `code` is not a number",
                json::OWN_ERROR
            ))
        })?;
        let extensions = status["extensions"].as_object().into_iter().flatten();
        Ok(Self {
            code,
            description: json::text(&status["description"]).unwrap_or_default(),
            details: json::texts(&status["details"]).collect(),
            extensions: extensions
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| {
                    (key.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
                })
                .collect(),
        })
    }
}

/// A KSeF operation that finishes later and is polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A login.
    Auth,
    /// An online session.
    OnlineSession,
    /// A batch session.
    BatchSession,
    /// A sent invoice.
    Invoice,
    /// An export of invoices.
    Export,
    /// A change of permissions.
    Permissions,
    /// A request for a certificate.
    Enrolment,
}

impl Operation {
    /// Reads a status: 1xx is pending, 200 is done, and any other code, known or not, has failed.
    ///
    /// ```
    /// use retry_runtime::{KsefStatus, Operation, Progress};
    ///
    /// let busy = KsefStatus::new(150, "Processing");
    /// assert_eq!(Operation::Invoice.progress(&busy).unwrap(), Progress::Pending);
    ///
    /// let duplicate = KsefStatus::new(440, "Duplicate");
    /// assert_eq!(Operation::Invoice.progress(&duplicate).unwrap_err().detail_code(), Some("440"));
    /// ```
    ///
    /// # Errors
    ///
    /// A failed login has kind `Auth` and detail code `AUTH_FAILED`, with the number under `code`
    /// in its context. Any other failure has kind `Business` and the number as its detail code.
    /// The status's `extensions` are in the error's context.
    pub fn progress(self, status: &KsefStatus) -> Result<Progress<()>, KsefApiError> {
        let KsefStatus { code, description, details, extensions } = status;
        let mut error = match (code, self) {
            (100..=199, _) => return Ok(Progress::Pending),
            (200, _) => return Ok(Progress::Done(())),
            (_, Self::Auth) => KsefApiError::auth(description)
                .with_detail_code("AUTH_FAILED")
                .with_context("code", code),
            _ => KsefApiError::business(code, description),
        };
        let facts = error.facts_mut();
        facts.details.clone_from(details);
        facts.context.extend(extensions.clone());
        Err(error)
    }

    /// Whether the operation failed through no fault of its content, so that KSeF expects it to
    /// be submitted anew: it was cancelled by the system (550), or an export expired (210).
    #[must_use]
    pub fn should_submit_anew(self, status: &KsefStatus) -> bool {
        match self {
            Self::OnlineSession | Self::BatchSession => false,
            Self::Export => matches!(status.code, 210 | 550),
            _ => status.code == 550,
        }
    }
}
