//! tonic's traits for the crate's public types.

use tonic::{Code, Status, metadata::MetadataValue};

use crate::{refusal::Refusal, web::grpc};

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = Code::from_i32(grpc::get_status_code(&refusal).into());
        let mut status = Self::new(code, refusal.message());
        let value = MetadataValue::from_static(refusal.code());
        status.metadata_mut().insert(grpc::CODE_METADATA, value);
        status
    }
}
