use crate::limiter::Quota;

macro_rules! groups {
    ($($(#[$doc:meta])+ $group:ident $name:literal $limits:tt)*) => {
        /// Routes that KSeF counts against the same limits.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Group {
            $($(#[$doc])+ $group,)*
        }

        impl Group {
            /// The group's name in the answer of `GET /rate-limits`.
            #[must_use]
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$group => $name,)*
                }
            }

            /// The limits that KSeF applies unless it has been asked for others.
            pub fn default_quota(self) -> Quota {
                Quota::from_limits(self.default_limits())
            }

            pub(super) const fn default_limits(self) -> [i64; 3] {
                match self {
                    $(Self::$group => $limits,)*
                }
            }

            #[cfg(feature = "http")]
            pub(super) const ALL: &[Self] = &[$(Self::$group),*];
        }
    };
}

// Requests per second, minute and hour, as of API 2.7.2. A negative number means no limit.
groups! {
    /// Opening an online session.
    OnlineSession "onlineSession" [10, 30, 120]
    /// Closing an online session.
    OnlineSessionClose "onlineSessionClose" [20, 60, 240]
    /// Opening a batch session.
    BatchSession "batchSession" [10, 20, 60]
    /// Closing a batch session.
    BatchSessionClose "batchSessionClose" [20, 40, 120]
    /// Sending an invoice in an online session.
    InvoiceSend "invoiceSend" [10, 30, 180]
    /// The status of one sent invoice.
    InvoiceStatus "invoiceStatus" [30, 120, 1200]
    /// Listing sessions.
    SessionList "sessionList" [5, 10, 60]
    /// Listing a session's invoices.
    SessionInvoiceList "sessionInvoiceList" [10, 20, 200]
    /// A session's status and receipts (UPO).
    SessionMisc "sessionMisc" [10, 120, 1200]
    /// Querying invoice metadata; every page counts.
    InvoiceMetadata "invoiceMetadata" [8, 16, 20]
    /// Starting an export.
    InvoiceExport "invoiceExport" [8, 16, 20]
    /// The status of an export.
    InvoiceExportStatus "invoiceExportStatus" [10, 60, 600]
    /// Downloading one invoice.
    InvoiceDownload "invoiceDownload" [8, 16, 64]
    /// Collective identifiers.
    CollectiveIdentifier "collectiveIdentifier" [20, 120, 240]
    /// Logging in and public data, counted per IP address across all contexts.
    Anonymous "anonymous" [60, -1, -1]
    /// Everything else. Each route has a counter of its own, so prefer
    /// [`ContextLimiters::route`](crate::ContextLimiters::route).
    Other "other" [10, 30, 120]
}
