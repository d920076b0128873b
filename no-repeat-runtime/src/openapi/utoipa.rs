//! utoipa's traits for `Policy`, `Refusal` and the header.

use std::collections::BTreeMap;

use utoipa::{
    IntoParams, IntoResponses, Modify,
    openapi::{
        OpenApi, RefOr, Response,
        path::{Operation, Parameter, ParameterIn},
    },
};

use super::{HEADER_NAME, describe_header, describe_refusals};
use crate::{policy::Policy, refusal::Refusal};

/// The `Idempotency-Key` header, for `#[utoipa::path(params(IdempotencyKeyHeader), responses(Refusal))]`.
#[derive(Clone, Copy, Debug)]
pub struct IdempotencyKeyHeader;

impl IntoParams for IdempotencyKeyHeader {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        Vec::from_iter(describe_header(Policy::replay().get_extractor_flags()))
    }
}

/// The refusals of the default `replay` policy.
impl IntoResponses for Refusal {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        let refusals = describe_refusals(Policy::replay().get_extractor_flags()).into_iter();
        refusals
            .map(|(status, it)| (status.to_string(), RefOr::T(it)))
            .collect()
    }
}

/// Documents every `POST`, `PUT`, `PATCH` and `DELETE`, as in `#[openapi(modifiers(&API))]`.
impl Modify for Policy {
    fn modify(&self, document: &mut OpenApi) {
        for item in document.paths.paths.values_mut() {
            let operations = [
                &mut item.post,
                &mut item.put,
                &mut item.patch,
                &mut item.delete,
            ];
            for operation in operations.into_iter().flatten() {
                self.document_utoipa_operation(operation);
            }
        }
    }
}

impl Policy {
    /// Adds this policy's header and refusals to one `operation`, and keeps what that already has.
    pub fn document_utoipa_operation(&self, operation: &mut Operation) {
        let flags = self.get_extractor_flags();
        let mut parameters = operation.parameters.iter().flatten();
        let is_header = |it: &RefOr<Parameter>| matches!(it, RefOr::T(it) if it.name.eq_ignore_ascii_case(HEADER_NAME));
        if !parameters.any(is_header)
            && let Some(header) = describe_header(flags)
        {
            operation
                .parameters
                .get_or_insert_default()
                .push(RefOr::T(header));
        }
        for (status, response) in describe_refusals(flags) {
            let entry = operation.responses.responses.entry(status.to_string());
            entry.or_insert(RefOr::T(response));
        }
    }
}
