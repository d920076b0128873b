//! The handler of the transaction cases.

use sqlx::{AssertSqlSafe, Connection, Executor};

pub const INSERT_ORDER: &str = "INSERT INTO orders VALUES (1)";

/// What the handler does with its argument, whatever the library.
pub trait TestTransaction {
    /// Runs `sql`, and ignores its error.
    async fn run_ignoring_error(&mut self, sql: &str);

    /// Inserts an order in a nested transaction, which it commits or rolls back.
    async fn insert_in_nested_transaction(&mut self, commits: bool);

    /// Begins a nested transaction that is still open when the handler returns.
    async fn leave_nested_transaction_open(&mut self);
}

macro_rules! implement_for_sqlx {
    ($($connection:ty),*) => {$(
        impl TestTransaction for &mut $connection {
            async fn run_ignoring_error(&mut self, sql: &str) {
                let _ = self.execute(AssertSqlSafe(sql)).await;
            }

            async fn insert_in_nested_transaction(&mut self, commits: bool) {
                let mut nested: sqlx::Transaction<'_, _> = self.begin().await.unwrap();
                nested.execute(INSERT_ORDER).await.unwrap();
                if commits {
                    nested.commit().await.unwrap();
                }
            }

            async fn leave_nested_transaction_open(&mut self) {
                std::mem::forget(self.begin().await.unwrap());
            }
        }
    )*};
}

implement_for_sqlx!(
    sqlx::PgConnection,
    sqlx::MySqlConnection,
    sqlx::SqliteConnection
);

/// Routes whose handler takes `$argument`, inserts an order and then does its `Work`.
///
/// It runs the statement in `x-before` before the insert and the one in `x-after` after it, and
/// ignores their errors. `x-keep` calls `keep`. `x-savepoint` inserts a second order in a nested
/// transaction, and says whether to commit that. `x-leave-open` leaves one open.
macro_rules! order_routes_with {
    ($argument:ty, $($options:tt)*) => {{
        #[no_repeat_commit(transaction = tx, $($options)*)]
        async fn order(work: Work, submission: Submission, mut tx: $argument) -> HttpResponse {
            use handler::{INSERT_ORDER, TestTransaction};
            let insert = Some(INSERT_ORDER.to_owned());
            for sql in [work.header("x-before"), insert, work.header("x-after")].into_iter().flatten() {
                tx.run_ignoring_error(&sql).await;
            }
            if let Some(commits) = work.header("x-savepoint") {
                tx.insert_in_nested_transaction(commits).await;
            }
            if work.header::<u8>("x-leave-open").is_some() {
                tx.leave_nested_transaction_open().await;
            }
            if work.header::<u8>("x-keep").is_some() {
                submission.keep();
            }
            work.run().await
        }
        routes!(order)
    }};
}
