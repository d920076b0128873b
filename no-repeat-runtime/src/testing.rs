//! The conformance suite for a [`KeyStore`].

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::{KeyStore, StoreError, StoreErrorKind, record::generate_token};

const LONG_TTL: Duration = Duration::from_secs(60);
const SHORT_TTL: Duration = Duration::from_secs(2);
/// How long after its TTL a key may still be present.
const EXPIRY_TOLERANCE: Duration = Duration::from_secs(1);
const TASK_COUNT: u8 = 32;

/// Checks `store` against the contract of [`KeyStore`]. It needs a tokio runtime, preferably a
/// multi-threaded one, and takes a few seconds. Its keys are unique, and expire within a minute.
///
/// ```
/// # async fn test(store: impl no_repeat_runtime::KeyStore) {
/// no_repeat_runtime::testing::check_key_store(store).await.unwrap();
/// # }
/// ```
///
/// # Errors
/// The store's own, or one of the kind `InvalidData` that names the first broken rule.
///
/// # Cancel safety
/// It is cancel safe.
pub async fn check_key_store(store: impl KeyStore) -> Result<(), StoreError> {
    let store = Arc::new(store);
    let prefix = format!(
        "no_repeat:test:{}:",
        blake3::hash(&generate_token()).to_hex()
    );
    check_conditions(&*store, &format!("{prefix}conditions")).await?;
    check_contents(&*store, &prefix).await?;
    check_atomicity(&store, &format!("{prefix}atomicity")).await?;
    check_expiry(&*store, &prefix).await
}

fn require(holds: bool, rule: &str) -> Result<(), StoreError> {
    holds.ok_or_else(|| StoreError::from_message(StoreErrorKind::InvalidData, rule))
}

async fn require_value(
    store: &impl KeyStore,
    key: &str,
    expected: Option<&[u8]>,
    rule: &str,
) -> Result<(), StoreError> {
    let entry = store.get(key).await?;
    require(entry.as_ref().map(|it| &it.value[..]) == expected, rule)
}

async fn check_conditions(store: &impl KeyStore, key: &str) -> Result<(), StoreError> {
    let rule = "`replace` and `delete` must not apply to an absent key";
    require(!store.replace(key, b"first", b"x", LONG_TTL).await?, rule)?;
    require(!store.delete(key, b"first").await?, rule)?;
    require_value(store, key, None, rule).await?;

    store.insert(key, b"first", LONG_TTL).await?;
    let rule = "`insert` must write an absent key, and no other";
    require(!store.insert(key, b"second", LONG_TTL).await?, rule)?;
    require_value(store, key, Some(b"first"), rule).await?;

    let rule = "`replace` and `delete` must compare the whole value with `expected`, byte for byte";
    for other in [&b"firs"[..], b"first ", b"first\0", b"FIRST"] {
        require(!store.replace(key, other, b"x", LONG_TTL).await?, rule)?;
        require(!store.delete(key, other).await?, rule)?;
    }
    require_value(store, key, Some(b"first"), rule).await?;

    store.replace(key, b"first", b"second", LONG_TTL).await?;
    require_value(
        store,
        key,
        Some(b"second"),
        "`replace` must write if `expected` matches",
    )
    .await?;
    store.delete(key, b"second").await?;
    require_value(
        store,
        key,
        None,
        "`delete` must delete if `expected` matches",
    )
    .await
}

async fn check_contents(store: &impl KeyStore, prefix: &str) -> Result<(), StoreError> {
    let cases = [("key", 1), ("KEY", 256), ("{a}/%_-'é", 1 << 20)].map(|(name, length)| {
        (
            format!("{prefix}{name}"),
            Vec::from_iter((0..=u8::MAX).cycle().take(length)),
        )
    });
    for (key, value) in &cases {
        store.insert(key, value, LONG_TTL).await?;
    }
    for (key, value) in &cases {
        let rule = "keys must be case-sensitive text, and values any bytes up to 1 MiB";
        require_value(store, key, Some(value), rule).await?;
    }
    Ok(())
}

async fn check_atomicity(store: &Arc<impl KeyStore>, key: &str) -> Result<(), StoreError> {
    // The first round inserts. Each later one replaces the winner of the round before.
    let mut current: Option<[u8; 2]> = None;
    for round in 0..20 {
        let tasks = (0..TASK_COUNT).map(|task| {
            let (store, key, value) = (Arc::clone(store), key.to_owned(), [round, task]);
            tokio::spawn(async move {
                let is_written = match current {
                    None => store.insert(&key, &value, LONG_TTL).await?,
                    Some(expected) => store.replace(&key, &expected, &value, LONG_TTL).await?,
                };
                let has_won = is_written
                    || store
                        .get(&key)
                        .await?
                        .is_some_and(|it| it.value[..] == value);
                Ok(has_won.then_some(value))
            })
        });
        let results = try_join_all(tasks).await;
        let results =
            results.map_err(|panic| StoreError::new(StoreErrorKind::Unavailable, panic))?;
        let winners: Vec<_> = results
            .into_iter()
            .filter_map(Result::transpose)
            .collect::<Result<_, StoreError>>()?;
        require(
            winners.len() == 1,
            "exactly one of concurrent conditional writes must apply",
        )?;
        current = winners.first().copied();
    }
    Ok(())
}

async fn check_expiry(store: &impl KeyStore, prefix: &str) -> Result<(), StoreError> {
    let [expiring, extended, shortened] =
        ["expiring", "extended", "shortened"].map(|it| format!("{prefix}{it}"));
    store.insert(&expiring, b"a", SHORT_TTL).await?;
    for (key, first_ttl, second_ttl) in [
        (&extended, SHORT_TTL, LONG_TTL),
        (&shortened, LONG_TTL, SHORT_TTL),
    ] {
        store.insert(key, b"a", first_ttl).await?;
        store.replace(key, b"a", b"a", second_ttl).await?;
    }
    sleep(SHORT_TTL / 4).await;
    require_value(
        store,
        &expiring,
        Some(b"a"),
        "a key must not expire before its TTL",
    )
    .await?;
    sleep(SHORT_TTL * 3 / 4 + EXPIRY_TOLERANCE).await;

    let remaining = store.get(&extended).await?.and_then(|it| it.remaining);
    let rule = "`replace` must set the TTL, and `get` must return what remains of it";
    require(
        remaining.is_some_and(|it| (LONG_TTL / 2..LONG_TTL).contains(&it)),
        rule,
    )?;
    require_value(store, &shortened, None, rule).await?;

    let rule = "an expired key must be absent for every method";
    require(!store.replace(&expiring, b"a", b"b", LONG_TTL).await?, rule)?;
    require_value(store, &expiring, None, rule).await?;
    store.insert(&expiring, b"c", LONG_TTL).await?;
    require_value(store, &expiring, Some(b"c"), rule).await
}
