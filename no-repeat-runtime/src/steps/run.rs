//! Runs one step whose record is in the guard's store.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    index::StepKind,
    keys::{derive_provider_key, derive_record_key},
    log::StepLog,
};
use crate::{
    call_scope::CallScope,
    record,
    refusal::{Refusal, RefusalReason},
};

const SQLITE_LOCKED: RefusalReason = RefusalReason::Misconfigured(
    "`run_step` was called inside a `transaction`, which holds the write lock of the guard's SQLite \
     store: remove `transaction` and use `run_sql_step`, or use another store",
);

/// See `Submission::run_step`. `log` is `None` in a handler that no guard applies to.
pub(crate) async fn run_step<T, E>(
    log: Option<&StepLog>,
    name: &str,
    step: impl AsyncFnOnce(&str) -> Result<T, E>,
) -> Result<T, E>
where
    T: Serialize + DeserializeOwned,
    E: From<Refusal>,
{
    let provider_key = match log.and_then(|log| log.context.request.as_ref()) {
        Some(request) => derive_provider_key(request.key.as_bytes(), name),
        None => derive_provider_key(&record::generate_token(), name),
    };
    let Some(log) = log else {
        return step(&provider_key).await;
    };
    let refuse = |reason| log.refuse(reason);
    let Some(request) = log.register_step(name).map_err(refuse)? else {
        return step(&provider_key).await;
    };
    if log.context.store_has_one_writer
        && CallScope::get_current().is_some_and(|it| it.is_in_transaction())
    {
        return Err(refuse(SQLITE_LOCKED).into());
    }
    let manifest = log.load_manifest(request).await.map_err(refuse)?;
    let key = derive_record_key(&request.key, &manifest.generation, name);
    if manifest.is_resumed
        && let Some(stored) = log.read_record(&key).await.map_err(refuse)?
    {
        log.next_position.fetch_add(1, Relaxed);
        return Ok(log.decode_step(request, &key, stored).map_err(refuse)?);
    }
    log.check_lease().map_err(refuse)?;

    let value = step(&provider_key).await?;
    let insert = log.insert_record(request, &key, log.encode_step(request, &value));
    let append = log.append_to_index(request, &manifest.generation, StepKind::Store, name);
    Ok(match join(insert, append).await.0.map_err(refuse)? {
        None => value,
        // An attempt that had lost its lease finished the step too. Later steps must see one value.
        Some(stored) => log.decode_step(request, &key, stored).map_err(refuse)?,
    })
}
