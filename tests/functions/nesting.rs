//! One guarded call inside another.

use std::time::Duration;

use anyhow::Result;
use no_repeat_runtime::{NoRepeat, Refusal, RefusalKind, Store, no_repeat_commit};
use no_repeat_tests::work::InvocationCounter;
use sqlx::{SqliteConnection, SqlitePool};
use tokio::time::timeout;

use crate::refusal;

struct Shop {
    guard: NoRepeat,
    charges: InvocationCounter,
    shipments: InvocationCounter,
}

/// An error type that keeps only the kind of a refusal.
#[derive(Debug, PartialEq)]
enum ShopError {
    Refused(RefusalKind),
    OutOfStock,
}

impl From<Refusal> for ShopError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.kind())
    }
}

impl Shop {
    fn new(store: Store) -> Self {
        let (charges, shipments) = Default::default();
        let guard = NoRepeat::builder(store).build();
        Self {
            guard,
            charges,
            shipments,
        }
    }

    fn get_counts(&self) -> (usize, usize) {
        (self.charges.run_count(), self.shipments.run_count())
    }

    async fn ship(&self, is_in_stock: bool) -> Result<()> {
        anyhow::ensure!(is_in_stock, "out of stock");
        self.shipments.run(|_| None).await;
        Ok(())
    }

    #[no_repeat_commit(guard = self.guard, group = "charge", key = id, expire = 60)]
    async fn charge<E: From<Refusal>>(&self, id: u64) -> Result<(), E> {
        self.charges.run(|_| None).await;
        Ok(())
    }

    #[no_repeat_commit(guard = self.guard, group = "fulfil", key = id, expire = 60)]
    async fn fulfil(&self, id: u64, is_in_stock: bool) -> Result<()> {
        self.charge::<anyhow::Error>(id).await?;
        self.ship(is_in_stock).await
    }

    #[no_repeat_commit(guard = self.guard, group = "fulfil", key = id, expire = 60)]
    async fn fulfil_with_enum(&self, id: u64, is_in_stock: bool) -> Result<(), ShopError> {
        self.charge::<ShopError>(id).await?;
        self.ship(is_in_stock)
            .await
            .map_err(|_| ShopError::OutOfStock)
    }

    #[no_repeat_commit(guard = self.guard, group = "fulfil", key = id, expire = 60)]
    async fn fulfil_and_handle_done(&self, id: u64, is_in_stock: bool) -> Result<()> {
        match self.charge::<Refusal>(id).await {
            Err(refusal) if refusal.kind() != RefusalKind::Done => Err(refusal.into()),
            _ => self.ship(is_in_stock).await,
        }
    }

    #[no_repeat_commit(guard = self.guard, group = "loop", key = id, mode = in_flight, wait = 30)]
    async fn recurse(&self, id: u64, depth: u8) -> Result<()> {
        self.charges.run(|_| None).await;
        match depth {
            0 => Ok(()),
            _ => Box::pin(self.recurse(id, depth - 1)).await,
        }
    }

    #[no_repeat_commit(guard = self.guard, group = "inner", key = id, expire = 60, transaction = tx)]
    async fn insert_inner(&self, id: u64, tx: &mut SqliteConnection) -> Result<()> {
        sqlx::query("INSERT INTO orders VALUES (1)")
            .execute(tx)
            .await?;
        self.ship(true).await
    }

    #[no_repeat_commit(guard = self.guard, group = "outer", key = id, expire = 60, transaction = _tx)]
    async fn insert_outer(
        &self,
        id: u64,
        is_inner_transaction: bool,
        _tx: &mut SqliteConnection,
    ) -> Result<()> {
        match is_inner_transaction {
            true => self.insert_inner(id).await,
            false => self.charge(id).await,
        }
    }
}

#[tokio::test]
async fn inner_done_is_not_done_for_the_outer_call() {
    let shop = Shop::new(Store::memory());
    shop.fulfil(1, false).await.unwrap_err();
    let redelivery = shop.fulfil(1, true).await;
    assert_eq!(
        refusal(redelivery),
        ("duplicate_request", RefusalKind::Invalid)
    );

    assert_eq!(
        shop.fulfil_with_enum(2, false).await,
        Err(ShopError::OutOfStock)
    );
    let redelivery = shop.fulfil_with_enum(2, true).await;
    assert_eq!(redelivery, Err(ShopError::Refused(RefusalKind::Invalid)));
    assert_eq!(shop.get_counts(), (2, 0));
}

#[tokio::test]
async fn body_that_handles_an_inner_done_continues() {
    let shop = Shop::new(Store::memory());
    shop.fulfil_and_handle_done(1, false).await.unwrap_err();
    shop.fulfil_and_handle_done(1, true).await.unwrap();
    assert_eq!(
        refusal(shop.fulfil_and_handle_done(1, true).await).1,
        RefusalKind::Done
    );
    assert_eq!(shop.get_counts(), (1, 1));
}

#[tokio::test]
async fn call_that_would_wait_for_its_callers_key_is_refused() {
    let shop = Shop::new(Store::memory());
    let result = timeout(Duration::from_secs(10), shop.recurse(1, 1)).await;
    assert_eq!(refusal(result.expect("it waits")).0, "misconfigured");
    assert_eq!(shop.get_counts(), (1, 0));
}

#[tokio::test]
async fn call_that_would_wait_for_its_callers_transaction_is_refused() {
    let data_directory = tempfile::tempdir().unwrap();
    let url = format!(
        "sqlite://{}/shop.db?mode=rwc",
        data_directory.path().display()
    );
    let pool = SqlitePool::connect(&url).await.unwrap();
    let create = sqlx::query("CREATE TABLE orders (n INTEGER)");
    create.execute(&pool).await.unwrap();
    let shop = Shop::new(Store::from_pool(pool));
    for is_inner_transaction in [true, false] {
        let result = timeout(
            Duration::from_secs(4),
            shop.insert_outer(1, is_inner_transaction),
        )
        .await;
        assert_eq!(refusal(result.expect("it waits")).0, "misconfigured");
    }
    assert_eq!(shop.get_counts(), (0, 0));
}
