//! KSeF's routes, as `tests/data/endpoints.tsv` lists them. A test compares the two.

use super::group::Group as G;

pub(crate) struct Route {
    pub(crate) method: &'static str,
    pub(crate) template: &'static str,
    pub(super) group: G,
    pub(crate) is_write: bool,
}

const fn read(method: &'static str, template: &'static str, group: G) -> Route {
    Route { method, template, group, is_write: false }
}

const fn write(method: &'static str, template: &'static str, group: G) -> Route {
    Route { method, template, group, is_write: true }
}

/// A POST is a `read` if repeating it changes no business data.
#[rustfmt::skip]
pub(super) static ROUTES: &[Route] = &[
    read("GET", "/auth/sessions", G::Other),
    read("GET", "/auth/{referenceNumber}", G::Anonymous),
    read("GET", "/certificates/enrollments/data", G::Other),
    read("GET", "/certificates/enrollments/{referenceNumber}", G::Other),
    read("GET", "/certificates/limits", G::Other),
    read("GET", "/collective-identifiers/ksef/{ksefNumber}", G::CollectiveIdentifier),
    read("GET", "/invoices/exports/{referenceNumber}", G::InvoiceExportStatus),
    read("GET", "/invoices/ksef/{ksefNumber}", G::InvoiceDownload),
    read("GET", "/limits/context", G::Other),
    read("GET", "/limits/subject", G::Other),
    read("GET", "/peppol/query", G::Anonymous),
    read("GET", "/permissions/attachments/status", G::Other),
    read("GET", "/permissions/operations/{referenceNumber}", G::Other),
    read("GET", "/permissions/query/entities/roles", G::Other),
    read("GET", "/rate-limits", G::Other),
    read("GET", "/security/public-key-certificates", G::Anonymous),
    read("GET", "/sessions", G::SessionList),
    read("GET", "/sessions/{referenceNumber}", G::SessionMisc),
    read("GET", "/sessions/{referenceNumber}/invoices", G::SessionInvoiceList),
    read("GET", "/sessions/{referenceNumber}/invoices/failed", G::SessionInvoiceList),
    read("GET", "/sessions/{referenceNumber}/invoices/ksef/{ksefNumber}/upo", G::SessionMisc),
    read("GET", "/sessions/{referenceNumber}/invoices/{invoiceReferenceNumber}", G::InvoiceStatus),
    read("GET", "/sessions/{referenceNumber}/invoices/{invoiceReferenceNumber}/upo", G::SessionMisc),
    read("GET", "/sessions/{referenceNumber}/upo/{upoReferenceNumber}", G::SessionMisc),
    read("GET", "/tokens", G::Other),
    read("GET", "/tokens/rev2", G::Other),
    read("GET", "/tokens/rev2/{referenceNumber}", G::Other),
    read("GET", "/tokens/{referenceNumber}", G::Other),
    read("POST", "/auth/challenge", G::Anonymous),
    read("POST", "/auth/ksef-token", G::Anonymous),
    read("POST", "/auth/token/redeem", G::Anonymous),
    read("POST", "/auth/token/refresh", G::Anonymous),
    read("POST", "/auth/xades-signature", G::Anonymous),
    write("POST", "/certificates/enrollments", G::Other),
    read("POST", "/certificates/query", G::Other),
    read("POST", "/certificates/retrieve", G::Other),
    write("POST", "/certificates/{certificateSerialNumber}/revoke", G::Other),
    write("POST", "/collective-identifiers", G::CollectiveIdentifier),
    read("POST", "/collective-identifiers/invoices", G::CollectiveIdentifier),
    read("POST", "/collective-identifiers/query", G::CollectiveIdentifier),
    write("POST", "/invoices/exports", G::InvoiceExport),
    read("POST", "/invoices/query/metadata", G::InvoiceMetadata),
    write("POST", "/permissions/authorizations/grants", G::Other),
    write("POST", "/permissions/entities/grants", G::Other),
    write("POST", "/permissions/eu-entities/administration/grants", G::Other),
    write("POST", "/permissions/eu-entities/grants", G::Other),
    write("POST", "/permissions/indirect/grants", G::Other),
    write("POST", "/permissions/persons/grants", G::Other),
    read("POST", "/permissions/query/authorizations/grants", G::Other),
    read("POST", "/permissions/query/entities/grants", G::Other),
    read("POST", "/permissions/query/eu-entities/grants", G::Other),
    read("POST", "/permissions/query/personal/grants", G::Other),
    read("POST", "/permissions/query/persons/grants", G::Other),
    read("POST", "/permissions/query/subordinate-entities/roles", G::Other),
    read("POST", "/permissions/query/subunits/grants", G::Other),
    write("POST", "/permissions/subunits/grants", G::Other),
    write("POST", "/sessions/batch", G::BatchSession),
    read("POST", "/sessions/batch/{referenceNumber}/close", G::BatchSessionClose),
    write("POST", "/sessions/online", G::OnlineSession),
    read("POST", "/sessions/online/{referenceNumber}/close", G::OnlineSessionClose),
    write("POST", "/sessions/online/{referenceNumber}/invoices", G::InvoiceSend),
    write("POST", "/tokens", G::Other),
    write("POST", "/tokens/rev2", G::Other),
    write("POST", "/tokens/{referenceNumber}/approve", G::Other),
    write("DELETE", "/auth/sessions/current", G::Other),
    write("DELETE", "/auth/sessions/{referenceNumber}", G::Other),
    write("DELETE", "/permissions/authorizations/grants/{permissionId}", G::Other),
    write("DELETE", "/permissions/common/grants/{permissionId}", G::Other),
    write("DELETE", "/tokens/{referenceNumber}", G::Other),
];
