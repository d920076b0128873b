//! Shows what a key holds, and deletes a finished one.

use std::time::Duration;

use futures_util::future::try_join_all;

use crate::{
    engine::Engine,
    key::Key,
    key_request::Holder,
    lease::FIRST_RENEWAL_DELAY,
    record::{self, RecordState},
    steps::{StepListing, list_steps},
    store::{Action, Entry, OwnerToken, Reply, StoreClient, StoreError, StoreErrorKind},
};

/// What [`NoRepeat::inspect`](crate::NoRepeat::inspect) has found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyState {
    /// The next request with this key runs.
    Free,
    /// A request or a lock holds it, or did until its process died.
    #[non_exhaustive]
    Running {
        /// When it expires unless it is renewed. A transaction's key has no such time.
        remaining: Option<Duration>,
        /// The names of its finished steps.
        steps: Vec<String>,
    },
    /// Its request has failed after starting a step, and a retry resumes it.
    #[non_exhaustive]
    Resumable {
        /// The names of its finished steps.
        steps: Vec<String>,
    },
    /// Its request has ended, and repeats are refused or replayed.
    #[non_exhaustive]
    Finished {
        /// When it expires.
        remaining: Option<Duration>,
        /// The status of the stored response. A function's value has 200.
        status: Option<u16>,
        /// The time since the response was stored.
        age: Option<Duration>,
        /// The names of its finished steps.
        steps: Vec<String>,
    },
}

/// Why [`NoRepeat::forget`](crate::NoRepeat::forget) has not deleted a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForgetError {
    /// Its request still runs, so a repeat would run concurrently.
    #[error("the key's request is still running")]
    Running,
    /// The store failed, or the key is not one of this guard's.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A key's state in every store of a guard.
struct KeySnapshot<'a> {
    /// `Running` if it is in any store. It has no steps.
    state: KeyState,
    /// The finished values, each with its store.
    entries: Vec<(&'a StoreClient, Key, Entry)>,
    steps: StepListing<'a>,
}

/// See `NoRepeat::inspect`.
pub(crate) async fn inspect_key(engine: &Engine, key: &str) -> Result<KeyState, StoreError> {
    let KeySnapshot {
        mut state,
        steps: listing,
        ..
    } = read_snapshot(engine, key).await?;
    match &mut state {
        KeyState::Free if listing.entries.is_empty() => {}
        KeyState::Free => {
            state = KeyState::Resumable {
                steps: listing.finished_names,
            }
        }
        KeyState::Running { steps, .. }
        | KeyState::Resumable { steps }
        | KeyState::Finished { steps, .. } => {
            *steps = listing.finished_names;
        }
    }
    Ok(state)
}

/// See `NoRepeat::forget`.
pub(crate) async fn forget_key(engine: &Engine, key: &str) -> Result<(), ForgetError> {
    let snapshot = read_snapshot(engine, key).await?;
    if let KeyState::Running { .. } = snapshot.state {
        return Err(ForgetError::Running);
    }
    // Deletes a key only if it still has the value that was read, and not a new call's claim.
    let delete = async |(store, key, entry): (&StoreClient, Key, Entry)| match store
        .execute(&OwnerToken::new(key, entry.value), Action::Release)
        .await?
    {
        Reply::Held(_) | Reply::Locked => Err(ForgetError::Running),
        _ => Ok(()),
    };
    // In reverse order of discovery, so that a second attempt finds what a failed one has left.
    let mut step_entries = snapshot.steps.entries;
    while !step_entries.is_empty() {
        let batch = step_entries.split_off(
            step_entries
                .len()
                .saturating_sub(32)
                .max(usize::from(step_entries.len() > 1)),
        );
        try_join_all(batch.into_iter().map(delete)).await?;
    }
    try_join_all(snapshot.entries.into_iter().map(delete)).await?;
    Ok(())
}

async fn read_snapshot<'a>(engine: &'a Engine, key: &str) -> Result<KeySnapshot<'a>, StoreError> {
    let key = Key::from(key.trim());
    if !engine.owns_key(&key) {
        let message = "that is not one of this guard's keys: copy all of it, and use a guard with its `prefix`";
        return Err(StoreError::from_message(
            StoreErrorKind::InvalidData,
            message,
        ));
    }
    let (store, database) = (&engine.leases.store, engine.get_separate_database());
    let (mut state, mut entries) = (KeyState::Free, Vec::new());
    for store in [Some(store), database, engine.previous_store.as_ref()]
        .into_iter()
        .flatten()
    {
        let (found, entry) = read_state(engine, store, &key).await?;
        entries.extend(entry.map(|entry| (&**store, key.clone(), entry)));
        if state == KeyState::Free || matches!(found, KeyState::Running { .. }) {
            state = found;
        }
    }
    // An SQLite transaction's row is not visible, and a store may have lost a running key.
    if let Some(holder) = engine.running_keys().find_holder(&key)
        && (matches!(holder, Holder::Transaction(_)) || state == KeyState::Free)
    {
        state = KeyState::Running {
            remaining: None,
            steps: Vec::new(),
        };
    }
    let steps = list_steps(&engine.leases, database.unwrap_or(store), &key).await?;
    Ok(KeySnapshot {
        state,
        entries,
        steps,
    })
}

async fn read_state(
    engine: &Engine,
    store: &StoreClient,
    key: &Key,
) -> Result<(KeyState, Option<Entry>), StoreError> {
    let (mut previous_value, steps) = (None, Vec::new());
    loop {
        let entry = match store.read(key).await? {
            Reply::Held(entry) => entry,
            Reply::Locked => {
                return Ok((
                    KeyState::Running {
                        remaining: None,
                        steps,
                    },
                    None,
                ));
            }
            _ => return Ok((KeyState::Free, None)),
        };
        let record = record::decode(&engine.settings.cipher.decrypt(key, entry.value.clone()));
        let message = "the key holds a value that this guard cannot decode or decrypt";
        let record =
            record.ok_or_else(|| StoreError::from_message(StoreErrorKind::InvalidData, message))?;
        let (remaining, mut status, mut age) = (entry.remaining, None, None);
        match record.state {
            RecordState::Running => return Ok((KeyState::Running { remaining, steps }, None)),
            // A handler that still runs will have renewed its key by the second read.
            RecordState::WindowClaimed if previous_value.as_ref() != Some(&entry.value) => {
                previous_value = Some(entry.value);
                tokio::time::sleep(FIRST_RENEWAL_DELAY * 3).await;
                continue;
            }
            RecordState::Finished(response) => {
                status = Some(response.status);
                age = response
                    .recorded_at
                    .map(|at| at.elapsed().unwrap_or_default());
            }
            _ => {}
        }
        return Ok((
            KeyState::Finished {
                remaining,
                status,
                age,
                steps,
            },
            Some(entry),
        ));
    }
}
