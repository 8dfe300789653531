//! KSeF's routes, as of API 2.7.2. `tests/data/endpoints.tsv` is the same list, and a test compares.

use super::group::Group as G;
use super::route::Route;

#[rustfmt::skip]
pub(super) static GET: &[Route] = &[
    Route::get("/auth/sessions", G::Other),
    Route::get("/auth/{referenceNumber}", G::Anonymous),
    Route::get("/certificates/enrollments/data", G::Other),
    Route::get("/certificates/enrollments/{referenceNumber}", G::Other),
    Route::get("/certificates/limits", G::Other),
    Route::get("/collective-identifiers/ksef/{ksefNumber}", G::CollectiveIdentifier),
    Route::get("/invoices/exports/{referenceNumber}", G::InvoiceExportStatus),
    Route::get("/invoices/ksef/{ksefNumber}", G::InvoiceDownload),
    Route::get("/limits/context", G::Other),
    Route::get("/limits/subject", G::Other),
    Route::get("/peppol/query", G::Anonymous),
    Route::get("/permissions/attachments/status", G::Other),
    Route::get("/permissions/operations/{referenceNumber}", G::Other),
    Route::get("/permissions/query/entities/roles", G::Other),
    Route::get("/rate-limits", G::Other),
    Route::get("/security/public-key-certificates", G::Anonymous),
    Route::get("/sessions", G::SessionList),
    Route::get("/sessions/{referenceNumber}", G::SessionMisc),
    Route::get("/sessions/{referenceNumber}/invoices", G::SessionInvoiceList),
    Route::get("/sessions/{referenceNumber}/invoices/failed", G::SessionInvoiceList),
    Route::get("/sessions/{referenceNumber}/invoices/ksef/{ksefNumber}/upo", G::SessionMisc),
    Route::get("/sessions/{referenceNumber}/invoices/{invoiceReferenceNumber}", G::InvoiceStatus),
    Route::get("/sessions/{referenceNumber}/invoices/{invoiceReferenceNumber}/upo", G::SessionMisc),
    Route::get("/sessions/{referenceNumber}/upo/{upoReferenceNumber}", G::SessionMisc),
    Route::get("/tokens", G::Other),
    Route::get("/tokens/{referenceNumber}", G::Other),
];

#[rustfmt::skip]
pub(super) static POST: &[Route] = &[
    Route::safe_post("/auth/challenge", G::Anonymous),
    Route::safe_post("/auth/ksef-token", G::Anonymous),
    Route::safe_post("/auth/token/redeem", G::Anonymous),
    Route::safe_post("/auth/token/refresh", G::Anonymous),
    Route::safe_post("/auth/xades-signature", G::Anonymous),
    Route::post("/certificates/enrollments", G::Other),
    Route::safe_post("/certificates/query", G::Other),
    Route::safe_post("/certificates/retrieve", G::Other),
    Route::post("/certificates/{certificateSerialNumber}/revoke", G::Other),
    Route::post("/collective-identifiers", G::CollectiveIdentifier),
    Route::safe_post("/collective-identifiers/invoices", G::CollectiveIdentifier),
    Route::safe_post("/collective-identifiers/query", G::CollectiveIdentifier),
    Route::post("/invoices/exports", G::InvoiceExport),
    Route::safe_post("/invoices/query/metadata", G::InvoiceMetadata),
    Route::post("/permissions/authorizations/grants", G::Other),
    Route::post("/permissions/entities/grants", G::Other),
    Route::post("/permissions/eu-entities/administration/grants", G::Other),
    Route::post("/permissions/eu-entities/grants", G::Other),
    Route::post("/permissions/indirect/grants", G::Other),
    Route::post("/permissions/persons/grants", G::Other),
    Route::safe_post("/permissions/query/authorizations/grants", G::Other),
    Route::safe_post("/permissions/query/entities/grants", G::Other),
    Route::safe_post("/permissions/query/eu-entities/grants", G::Other),
    Route::safe_post("/permissions/query/personal/grants", G::Other),
    Route::safe_post("/permissions/query/persons/grants", G::Other),
    Route::safe_post("/permissions/query/subordinate-entities/roles", G::Other),
    Route::safe_post("/permissions/query/subunits/grants", G::Other),
    Route::post("/permissions/subunits/grants", G::Other),
    Route::post("/sessions/batch", G::BatchSession),
    Route::safe_post("/sessions/batch/{referenceNumber}/close", G::BatchSessionClose),
    Route::post("/sessions/online", G::OnlineSession),
    Route::safe_post("/sessions/online/{referenceNumber}/close", G::OnlineSessionClose),
    Route::post("/sessions/online/{referenceNumber}/invoices", G::InvoiceSend),
    Route::post("/tokens", G::Other),
];

#[rustfmt::skip]
pub(super) static DELETE: &[Route] = &[
    Route::delete("/auth/sessions/current", G::Other),
    Route::delete("/auth/sessions/{referenceNumber}", G::Other),
    Route::delete("/permissions/authorizations/grants/{permissionId}", G::Other),
    Route::delete("/permissions/common/grants/{permissionId}", G::Other),
    Route::delete("/tokens/{referenceNumber}", G::Other),
];
