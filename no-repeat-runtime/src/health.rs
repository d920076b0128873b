//! Tests a guard's stores.

use std::sync::Arc;

use crate::{
    engine::Engine,
    key, record,
    store::{Action, OwnerToken, StoreClient, StoreError},
};

/// See `NoRepeat::check`.
pub(crate) async fn check_stores(engine: &Engine) -> Result<(), StoreError> {
    let (prefix, store) = (&engine.settings.prefix, &engine.leases.store);
    let token = OwnerToken::new(
        key::derive_lock_key(prefix, &record::generate_token()),
        record::encode_claim(None, false),
    );
    // A full, read-only or restricted server still answers a read.
    let write = async |store: &Arc<StoreClient>| {
        let (ttl, expects_record) = (engine.settings.timeout * 3, false);
        store
            .execute(
                &token,
                Action::Claim {
                    ttl,
                    expects_record,
                },
            )
            .await?;
        store.execute(&token, Action::Release).await
    };
    write(store).await?;
    #[cfg(feature = "_sql")]
    if let Some((database, transactions)) = engine
        .get_separate_database()
        .zip(engine.transactions.as_ref())
    {
        // On SQLite a write would wait for a running handler's transaction.
        match transactions.has_one_writer() {
            true => database.read(&token.key).await?,
            false => write(database).await?,
        };
        database.check_configuration(prefix).await?;
    }
    if let Some(previous) = &engine.previous_store {
        previous.read(&token.key).await?;
    }
    store.check_configuration(prefix).await
}
