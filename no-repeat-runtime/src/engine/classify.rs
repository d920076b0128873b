//! Decides what the holder of a key means for a request that wants the key.

use super::{acquire::is_superseding, instance::Engine, strategy::Permit};
use crate::{
    key_request::{Holder, KeyRequest},
    policy::Mode,
    record::{self, Record, RecordState, StoredResponse, is_same_request},
    refusal::RefusalReason,
    store::{StoreError, StoreErrorKind},
};

/// Whether a call runs.
pub(crate) enum AdmissionDecision {
    Run(Permit),
    Replay(StoredResponse),
    Refuse(RefusalReason),
    /// The store failed, and nothing says that the call is a repeat.
    StoreFailed(StoreError),
}

impl Engine {
    /// The decision for `request` while `holder` has its key. `None` means that `request` supersedes
    /// the holder, and only has to wait until it can.
    pub(super) fn classify_holder(
        &self,
        request: &KeyRequest,
        holder: &Holder,
    ) -> Option<AdmissionDecision> {
        let (record, remaining) = match holder {
            Holder::Entry(entry) => (record::decode(&entry.value), entry.remaining),
            Holder::Transaction(fingerprint) => {
                let fingerprint = fingerprint.unwrap_or_default();
                (
                    Some(Record {
                        fingerprint,
                        state: RecordState::Running,
                        version: None,
                    }),
                    None,
                )
            }
        };
        if record
            .as_ref()
            .is_some_and(|it| is_superseding(request, Some(it.fingerprint)))
        {
            return None;
        }
        let reason = match (request.mode(), record) {
            (Mode::Window, record) => RefusalReason::Duplicate {
                // The TTL of a running key is the lease.
                remaining: remaining.map(|it| it.min(request.expire)),
                is_done: record.is_some_and(|it| it.state == RecordState::WindowFinished),
            },
            (Mode::InFlight, _) => RefusalReason::InProgress,
            (Mode::Replay, Some(record)) if !is_record_of(request, &record) => {
                RefusalReason::KeyReused
            }
            (Mode::Replay, record) => match record.map(|it| it.state) {
                Some(RecordState::Running) => RefusalReason::InProgress,
                Some(RecordState::Finished(response)) => {
                    return Some(AdmissionDecision::Replay(response));
                }
                Some(RecordState::FinishedWithoutResponse) => RefusalReason::ResponseUnavailable,
                _ => self.report_damaged_record(),
            },
        };
        Some(AdmissionDecision::Refuse(reason))
    }

    /// Logs that a record cannot be decoded, and returns the reason for its refusal.
    pub(crate) fn report_damaged_record(&self) -> RefusalReason {
        let message = "a replay record is damaged, was written by a later version, or is encrypted \
                       with a key that is not in the keyring";
        let error = StoreError::from_message(StoreErrorKind::InvalidData, message);
        self.leases.store.log_error(&error);
        RefusalReason::StoreUnavailable
    }
}

fn is_record_of(request: &KeyRequest, record: &Record) -> bool {
    is_same_request(
        &record.fingerprint,
        &request.fingerprint.unwrap_or_default(),
    ) || request
        .legacy_keys
        .iter()
        .any(|legacy| legacy.matches(&legacy.key, record))
}
