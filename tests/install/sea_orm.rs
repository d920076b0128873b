//! A worker on SeaORM. It prints the statuses of two calls on an SQLite store.

use no_repeat_runtime::{NoRepeat, Refusal, Store, no_repeat_commit};
use sea_orm::{ConnectionTrait, Database, DatabaseTransaction};

#[no_repeat_commit(guard = guard, group = "ship", key = id, expire = 60)]
async fn ship(guard: &NoRepeat, id: u64) -> Result<u16, Refusal> {
    Ok(201)
}

/// It needs PostgreSQL, so it is only compiled.
#[no_repeat_commit(guard = guard, group = "save", key = id, expire = 60, transaction = tx)]
pub async fn save(guard: &NoRepeat, id: u64, tx: &DatabaseTransaction) -> Result<bool, Refusal> {
    Ok(tx.execute_unprepared("SELECT 1").await.is_ok())
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let database = Database::connect("sqlite://keys.db?mode=rwc").await.unwrap();
    let guard = NoRepeat::builder(Store::from_pool(database)).build();
    let call = async || {
        let result = ship(&guard, 1).await;
        result.unwrap_or_else(|refusal| refusal.status_code())
    };
    println!("{} {}", call().await, call().await);
}
