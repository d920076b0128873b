//! aide's traits for a guarded handler's signature, and the middleware's part of a document.

use aide::{
    OperationInput, OperationOutput,
    generate::GenContext,
    openapi::{OpenApi, Operation, Parameter, ReferenceOr, Response, StatusCode},
    util::iter_operations_mut,
};

use super::{HEADER_NAME, describe_header, describe_refusals};
use crate::{
    axum::attribute::{GuardExtractor, Guarded},
    engine::Submission,
    policy::{GUARDED_METHODS, Policy},
    refusal::Refusal,
};

type InferredResponses = Vec<(Option<u16>, Response)>;

impl Policy {
    /// Adds this policy's header and refusals to every `POST`, `PUT`, `PATCH` and `DELETE` of
    /// `document`, for the middleware. A handler with the attribute documents itself.
    pub fn document_aide_api(&self, document: &mut OpenApi) {
        let items = document
            .paths
            .iter_mut()
            .flat_map(|it| it.paths.values_mut());
        let operations = items
            .filter_map(ReferenceOr::as_item_mut)
            .flat_map(iter_operations_mut);
        for (method, operation) in operations {
            if GUARDED_METHODS
                .iter()
                .any(|it| it.eq_ignore_ascii_case(method))
            {
                self.document_aide_operation(operation);
            }
        }
    }

    /// Adds this policy's header and refusals to one `operation`, and keeps what that already has.
    pub fn document_aide_operation(&self, operation: &mut Operation) {
        add_header(self.get_extractor_flags(), operation);
        let responses = &mut operation.responses.get_or_insert_default().responses;
        for (status, response) in describe_refusals(self.get_extractor_flags()) {
            let entry = responses.entry(StatusCode::Code(status));
            entry.or_insert(ReferenceOr::Item(response));
        }
    }
}

fn add_header(flags: u32, operation: &mut Operation) {
    let mut parameters = operation.parameters.iter().filter_map(ReferenceOr::as_item);
    if !parameters.any(|it| {
        it.parameter_data_ref()
            .name
            .eq_ignore_ascii_case(HEADER_NAME)
    }) {
        let header = describe_header::<Parameter>(flags);
        operation.parameters.extend(header.map(ReferenceOr::Item));
    }
}

impl<T: OperationInput, const FLAGS: u32, const MAX_BODY: usize> OperationInput
    for GuardExtractor<T, FLAGS, MAX_BODY>
{
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        T::operation_input(context, operation);
        add_header(FLAGS, operation);
    }

    fn inferred_early_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> InferredResponses {
        let mut responses = T::inferred_early_responses(context, operation);
        // aide reports a status that is described twice as an error.
        for (status, response) in describe_refusals(FLAGS) {
            let mut documented = operation.responses.iter();
            if !documented.any(|it| it.responses.contains_key(&StatusCode::Code(status)))
                && responses.iter().all(|it| it.0 != Some(status))
            {
                responses.push((Some(status), response));
            }
        }
        responses
    }
}

impl<T: OperationOutput> OperationOutput for Guarded<T> {
    type Inner = T::Inner;

    fn operation_response(context: &mut GenContext, operation: &mut Operation) -> Option<Response> {
        T::operation_response(context, operation)
    }

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> InferredResponses {
        T::inferred_responses(context, operation)
    }
}

impl OperationInput for Submission {}

/// The policy documents the refusals.
impl OperationOutput for Refusal {
    type Inner = ();
}
