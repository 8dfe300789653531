//! KSeF's routes, as of API 2.7.2. `tests/data/endpoints.tsv` is the same list, and a test compares.

use super::group::Group as G;
use super::route::Route;

#[rustfmt::skip]
pub(super) const GET: &[Route] = &[
    Route::safe("/auth/sessions", G::Other),
    Route::safe("/auth/{referenceNumber}", G::Anonymous),
    Route::safe("/certificates/enrollments/data", G::Other),
    Route::safe("/certificates/enrollments/{referenceNumber}", G::Other),
    Route::safe("/certificates/limits", G::Other),
    Route::safe("/collective-identifiers/ksef/{ksefNumber}", G::CollectiveIdentifier),
    Route::safe("/invoices/exports/{referenceNumber}", G::InvoiceExportStatus),
    Route::safe("/invoices/ksef/{ksefNumber}", G::InvoiceDownload),
    Route::safe("/limits/context", G::Other),
    Route::safe("/limits/subject", G::Other),
    Route::safe("/peppol/query", G::Anonymous),
    Route::safe("/permissions/attachments/status", G::Other),
    Route::safe("/permissions/operations/{referenceNumber}", G::Other),
    Route::safe("/permissions/query/entities/roles", G::Other),
    Route::safe("/rate-limits", G::Other),
    Route::safe("/security/public-key-certificates", G::Anonymous),
    Route::safe("/sessions", G::SessionList),
    Route::safe("/sessions/{referenceNumber}", G::SessionMisc),
    Route::safe("/sessions/{referenceNumber}/invoices", G::SessionInvoiceList),
    Route::safe("/sessions/{referenceNumber}/invoices/failed", G::SessionInvoiceList),
    Route::safe("/sessions/{referenceNumber}/invoices/ksef/{ksefNumber}/upo", G::SessionMisc),
    Route::safe("/sessions/{referenceNumber}/invoices/{invoiceReferenceNumber}", G::InvoiceStatus),
    Route::safe("/sessions/{referenceNumber}/invoices/{invoiceReferenceNumber}/upo", G::SessionMisc),
    Route::safe("/sessions/{referenceNumber}/upo/{upoReferenceNumber}", G::SessionMisc),
    Route::safe("/tokens", G::Other),
    Route::safe("/tokens/{referenceNumber}", G::Other),
];

#[rustfmt::skip]
pub(super) const POST: &[Route] = &[
    Route::safe("/auth/challenge", G::Anonymous),
    Route::safe("/auth/ksef-token", G::Anonymous),
    Route::safe("/auth/token/redeem", G::Anonymous),
    Route::safe("/auth/token/refresh", G::Anonymous),
    Route::safe("/auth/xades-signature", G::Anonymous),
    Route::write("/certificates/enrollments", G::Other),
    Route::safe("/certificates/query", G::Other),
    Route::safe("/certificates/retrieve", G::Other),
    Route::write("/certificates/{certificateSerialNumber}/revoke", G::Other),
    Route::write("/collective-identifiers", G::CollectiveIdentifier),
    Route::safe("/collective-identifiers/invoices", G::CollectiveIdentifier),
    Route::safe("/collective-identifiers/query", G::CollectiveIdentifier),
    Route::write("/invoices/exports", G::InvoiceExport),
    Route::safe("/invoices/query/metadata", G::InvoiceMetadata),
    Route::write("/permissions/authorizations/grants", G::Other),
    Route::write("/permissions/entities/grants", G::Other),
    Route::write("/permissions/eu-entities/administration/grants", G::Other),
    Route::write("/permissions/eu-entities/grants", G::Other),
    Route::write("/permissions/indirect/grants", G::Other),
    Route::write("/permissions/persons/grants", G::Other),
    Route::safe("/permissions/query/authorizations/grants", G::Other),
    Route::safe("/permissions/query/entities/grants", G::Other),
    Route::safe("/permissions/query/eu-entities/grants", G::Other),
    Route::safe("/permissions/query/personal/grants", G::Other),
    Route::safe("/permissions/query/persons/grants", G::Other),
    Route::safe("/permissions/query/subordinate-entities/roles", G::Other),
    Route::safe("/permissions/query/subunits/grants", G::Other),
    Route::write("/permissions/subunits/grants", G::Other),
    Route::write("/sessions/batch", G::BatchSession),
    Route::safe("/sessions/batch/{referenceNumber}/close", G::BatchSessionClose),
    Route::write("/sessions/online", G::OnlineSession),
    Route::safe("/sessions/online/{referenceNumber}/close", G::OnlineSessionClose),
    Route::write("/sessions/online/{referenceNumber}/invoices", G::InvoiceSend),
    Route::write("/tokens", G::Other),
];

#[rustfmt::skip]
pub(super) const DELETE: &[Route] = &[
    Route::write("/auth/sessions/current", G::Other),
    Route::write("/auth/sessions/{referenceNumber}", G::Other),
    Route::write("/permissions/authorizations/grants/{permissionId}", G::Other),
    Route::write("/permissions/common/grants/{permissionId}", G::Other),
    Route::write("/tokens/{referenceNumber}", G::Other),
];
