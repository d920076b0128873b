//! The steps of one running call.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::OnceCell;

use super::keys::derive_manifest_key;
use crate::{
    key::Key,
    key_request::KeyRequest,
    lease::{Lease, LeaseManager},
    policy::{Mode, ResolvedPolicy},
    record::{self, RecordState, StoredResponse, is_same_request},
    refusal::{Refusal, RefusalReason},
    store::{Reply, StoreError, StoreErrorKind},
    stored_value, telemetry,
};

/// Keeps an index entry among the store's small values.
const MAX_NAME_LENGTH: usize = 1024;

const NEEDS_REPLAY: &str = "steps need `mode = replay`";
const DUPLICATE_NAME: &str =
    "two steps of one call have the same name: add the item's id to a name in a loop";
const NAME_TOO_LONG: &str = "a step's name is longer than 1,024 bytes";

/// What the steps need to know about their call.
pub(crate) struct StepContext {
    pub policy: &'static ResolvedPolicy,
    pub request: Option<KeyRequest>,
    /// The call holds the key of `request`.
    pub is_guarded: bool,
    pub lease: Option<Arc<Lease>>,
    pub leases: Arc<LeaseManager>,
    /// The store is an SQLite database, which an open transaction locks as a whole.
    pub store_has_one_writer: bool,
    #[cfg(feature = "_sql")]
    pub table: Arc<super::StepTable>,
}

/// What the first step of a call stores.
pub(super) struct Manifest {
    /// A unique token that is part of the keys of the step records.
    pub generation: Bytes,
    /// An earlier attempt wrote it, so there may be records to read.
    pub is_resumed: bool,
}

/// See the module.
pub(crate) struct StepLog {
    pub context: StepContext,
    manifest: OnceCell<Manifest>,
    names: Mutex<HashSet<Box<str>>>,
    /// The first index position that may be free.
    pub(super) next_position: AtomicU32,
    has_started: AtomicBool,
    has_refused: AtomicBool,
    is_key_reused: AtomicBool,
}

impl StepLog {
    /// A log with no steps.
    pub fn new(context: StepContext) -> Self {
        let (manifest, names, next_position, has_started, has_refused, is_key_reused) =
            Default::default();
        Self {
            context,
            manifest,
            names,
            next_position,
            has_started,
            has_refused,
            is_key_reused,
        }
    }

    /// Whether the call's lease is lost.
    pub fn is_lease_lost(&self) -> bool {
        self.context
            .lease
            .as_ref()
            .is_some_and(|lease| lease.is_lost())
    }

    /// Whether the stored steps belong to a different request with this key.
    pub fn is_key_reused(&self) -> bool {
        self.is_key_reused.load(Relaxed)
    }

    /// Whether a failure releases the key, so that a retry resumes. After a refused step every
    /// failure does, however the handler has mapped the refusal.
    pub fn resumes_after(&self, is_resumable_failure: bool) -> bool {
        self.has_refused.load(Relaxed) || (is_resumable_failure && self.has_started.load(Relaxed))
    }

    /// Registers the step `name`. Returns the call's request, or `None` if the call is unguarded.
    pub(super) fn register_step(&self, name: &str) -> Result<Option<&KeyRequest>, RefusalReason> {
        let check = |is_valid: bool, fix| is_valid.ok_or(RefusalReason::Misconfigured(fix));
        check(self.context.policy.mode == Mode::Replay, NEEDS_REPLAY)?;
        check(name.len() <= MAX_NAME_LENGTH, NAME_TOO_LONG)?;
        check(self.names.lock().insert(name.into()), DUPLICATE_NAME)?;
        self.has_started.store(true, Relaxed);
        Ok(self
            .context
            .request
            .as_ref()
            .filter(|_| self.context.is_guarded))
    }

    /// Writes the manifest of `request`, or reads the one that an earlier attempt has written.
    pub(super) async fn load_manifest(
        &self,
        request: &KeyRequest,
    ) -> Result<&Manifest, RefusalReason> {
        let load = async || {
            let generation = Bytes::copy_from_slice(&record::generate_token());
            let (key, value) = (
                derive_manifest_key(&request.key),
                record::encode_value(request.fingerprint.as_ref(), &generation),
            );
            Ok(match self.insert_record(request, &key, value).await? {
                None => Manifest {
                    generation,
                    is_resumed: false,
                },
                Some(stored) => {
                    let generation = self
                        .decode_record(request, &key, stored)?
                        .body
                        .unwrap_or_default();
                    Manifest {
                        generation,
                        is_resumed: true,
                    }
                }
            })
        };
        self.manifest.get_or_try_init(load).await
    }

    /// The value of `key`, which may still be pending on this instance.
    pub(super) async fn read_record(&self, key: &Key) -> Result<Option<Bytes>, RefusalReason> {
        let leases = &self.context.leases;
        if let Some(entry) = leases.find_pending_entry(key) {
            return Ok(Some(entry.value));
        }
        match leases.store.read(key).await {
            Ok(Reply::Held(entry)) => Ok(Some(entry.value)),
            Ok(Reply::NotFound) => Ok(None),
            _ => Err(RefusalReason::StoreUnavailable),
        }
    }

    /// Stores `record` under `key` unless that has a value, which is then returned.
    pub(super) async fn insert_record(
        &self,
        request: &KeyRequest,
        key: &Key,
        record: Bytes,
    ) -> Result<Option<Bytes>, RefusalReason> {
        let leases = &self.context.leases;
        if let Some(entry) = leases.find_pending_entry(key) {
            return Ok(Some(entry.value));
        }
        match leases
            .insert_value(key.clone(), self.encrypt(key, record)?, request.expire)
            .await
        {
            Ok(Reply::Applied) => Ok(None),
            // Redis omits a large value from this reply.
            Ok(Reply::Held(entry)) if entry.value.is_empty() => self.read_record(key).await,
            Ok(Reply::Held(entry)) => Ok(Some(entry.value)),
            _ => Err(RefusalReason::StoreUnavailable),
        }
    }

    /// What is stored for `record` under `key`.
    pub(super) fn encrypt(&self, key: &Key, record: Bytes) -> Result<Bytes, RefusalReason> {
        let cipher = &self.context.leases.settings.cipher;
        cipher
            .encrypt(key, record)
            .ok_or(RefusalReason::StoreUnavailable)
    }

    /// The record of a step of `request` that has returned `value`.
    pub(super) fn encode_step<T: Serialize + DeserializeOwned>(
        &self,
        request: &KeyRequest,
        value: &T,
    ) -> Bytes {
        let (fingerprint, max_length) = (
            request.fingerprint.as_ref(),
            self.context.leases.settings.max_response,
        );
        let record = stored_value::encode(value, fingerprint, max_length, request.policy.handler);
        record.unwrap_or_else(|| record::encode_without_response(fingerprint))
    }

    /// The step's value in `stored`, which is the value of `key`.
    pub(super) fn decode_step<T: DeserializeOwned>(
        &self,
        request: &KeyRequest,
        key: &Key,
        stored: Bytes,
    ) -> Result<T, RefusalReason> {
        let stored = self.decode_record(request, key, stored)?;
        stored_value::decode(&stored, request.policy.handler)
            .ok_or(RefusalReason::StoredValueUnreadable)
    }

    /// Decodes the value of `key`, and checks that it belongs to `request`.
    pub(super) fn decode_record(
        &self,
        request: &KeyRequest,
        key: &Key,
        stored: Bytes,
    ) -> Result<StoredResponse, RefusalReason> {
        let leases = &self.context.leases;
        let Some(record) = record::decode(&leases.settings.cipher.decrypt(key, stored)) else {
            let message =
                "a step's record is damaged, or is encrypted with a key that is not in the keyring";
            leases.store.log_error(&StoreError::from_message(
                StoreErrorKind::InvalidData,
                message,
            ));
            return Err(RefusalReason::StoreUnavailable);
        };
        if !is_same_request(
            &record.fingerprint,
            &request.fingerprint.unwrap_or_default(),
        ) {
            self.is_key_reused.store(true, Relaxed);
            return Err(RefusalReason::KeyReused);
        }
        match record.state {
            RecordState::Finished(stored) => Ok(stored),
            _ => Err(RefusalReason::StoredValueUnreadable),
        }
    }

    /// Fails if the call's lease is lost, because a repeat may be running the same step.
    pub(super) fn check_lease(&self) -> Result<(), RefusalReason> {
        (!self.is_lease_lost()).ok_or(RefusalReason::LeaseLost)
    }

    /// Creates the refusal of a step, and logs it.
    pub(super) fn refuse(&self, reason: RefusalReason) -> Refusal {
        self.has_refused.store(true, Relaxed);
        let StepContext {
            policy, request, ..
        } = &self.context;
        let (handler, code) = (policy.handler, reason.code());
        telemetry::count_outcome(handler, "step_refused", code);
        match reason {
            RefusalReason::Misconfigured(fix) => telemetry::log_misconfiguration(handler, fix),
            _ => tracing::info!(target: "no_repeat", handler, code, "refused a step"),
        }
        Refusal::new(reason, policy, request.as_ref().map(|it| &it.key))
    }
}
