//! The types that a handler's `transaction` argument can have.

/// A reference to a connection or transaction that the guard can pass to a handler.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a supported type for `transaction`",
    label = "unsupported type, library version or Cargo feature",
    note = "sqlx 0.9: `&mut PgConnection`, `&mut MySqlConnection` or `&mut SqliteConnection`, with the feature `postgres`, `mysql` or `sqlite` of no-repeat-runtime",
    note = "SeaORM 2: `&DatabaseTransaction`, with the features `sea-orm` and `postgres`",
    note = "diesel-async 0.10: `&mut AsyncPgConnection`, with the feature `diesel-async`",
    note = "deadpool-postgres 0.15 or tokio-postgres 0.7: `&Client`, with the feature `tokio-postgres`",
    note = "a type of the same name from another version is a different type: `cargo tree -d` lists duplicate versions"
)]
pub trait TransactionArgument {}

macro_rules! implement_argument {
    ($($argument:ty: $condition:meta;)*) => {$(
        #[cfg($condition)]
        #[diagnostic::do_not_recommend]
        impl TransactionArgument for $argument {}
    )*};
}

// With `&mut Client`, a handler could call `transaction()`, whose `COMMIT` would end the guard's.
implement_argument! {
    &mut sqlx::PgConnection: feature = "postgres";
    &mut sqlx::MySqlConnection: feature = "mysql";
    &mut sqlx::SqliteConnection: feature = "sqlite";
    &sea_orm::DatabaseTransaction: all(feature = "sea-orm", feature = "postgres");
    &mut diesel_async::AsyncPgConnection: feature = "diesel-async";
    &deadpool_postgres::Client: feature = "tokio-postgres";
    &deadpool_postgres::tokio_postgres::Client: feature = "tokio-postgres";
}
