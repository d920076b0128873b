//! The settings of pools and servers.

use no_repeat_runtime::StoreErrorKind;
use no_repeat_tests::sql::{MySql, Postgres};
use sqlx::{
    MySqlConnection, MySqlPool, PgPool, SqlitePool, mysql::MySqlPoolOptions,
    postgres::PgConnectOptions, sqlite::SqliteConnectOptions,
};

use crate::{consumer::*, server::*};

/// The message of the configuration error that `check` returns.
async fn get_check_error(store: impl Into<Store>) -> String {
    let error = Consumer::new(store).guard.check().await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Configuration, "{error}");
    error.to_string()
}

#[tokio::test]
async fn postgres_connections_follow_rotated_credentials() {
    let server = Postgres::start().await;
    server
        .run("CREATE ROLE old SUPERUSER LOGIN; CREATE ROLE new SUPERUSER LOGIN")
        .await;
    let options: PgConnectOptions = server.url().parse().unwrap();
    let pool = PgPool::connect_lazy_with(options.clone().username("old"));
    let consumer = Consumer::new(pool.clone());
    consumer.run_replayed(1, false).await.unwrap();

    pool.set_connect_options(options.username("new"));
    server.run("ALTER ROLE old NOLOGIN").await;
    server
        .run("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'old'")
        .await;
    assert_eq!(consumer.run_replayed(1, false).await.unwrap(), "run 1");
    assert_eq!(consumer.run_replayed(2, false).await.unwrap(), "run 2");
}

#[tokio::test]
async fn postgres_table_that_was_dropped_is_created_again() {
    let server = Postgres::start().await;
    let consumer = Consumer::new(PgPool::connect_lazy(&server.url()).unwrap());
    for id in 0..3 {
        consumer.run_in_transaction(id).await.unwrap();
        server.run("DROP TABLE no_repeat_keys").await;
        consumer.run_replayed(id, false).await.unwrap();
        server.run("DROP TABLE no_repeat_keys").await;
    }
    assert_eq!(consumer.counter.run_count(), 6);
}

#[tokio::test]
async fn check_names_what_postgres_lacks() {
    let server = Postgres::start().await;
    let owner = Consumer::new(PgPool::connect_lazy(&server.url()).unwrap());
    owner.guard.check().await.unwrap();
    server
        .run("CREATE ROLE app LOGIN; GRANT SELECT, INSERT, UPDATE ON no_repeat_keys TO app")
        .await;
    let pool = PgPool::connect_lazy(&server.url().replacen("//postgres", "//app", 1)).unwrap();
    assert!(
        get_check_error(pool.clone())
            .await
            .contains("permission denied for table")
    );

    server.run("GRANT DELETE ON no_repeat_keys TO app").await;
    Consumer::new(pool.clone()).guard.check().await.unwrap();
    server
        .run("REVOKE ALL ON FUNCTION pg_try_advisory_xact_lock(bigint) FROM PUBLIC")
        .await;
    assert!(
        get_check_error(pool)
            .await
            .contains("pg_try_advisory_xact_lock")
    );
}

#[tokio::test]
async fn check_rejects_a_mysql_table_without_transactions() {
    let server = MySql::start().await;
    let columns = "name VARBINARY(767) PRIMARY KEY, value LONGBLOB, expires_at BIGINT";
    server
        .run(&format!(
            "CREATE TABLE no_repeat_keys ({columns}) ENGINE = MyISAM"
        ))
        .await;
    let error = get_check_error(MySqlPool::connect_lazy(&server.url()).unwrap()).await;
    assert!(error.contains("MyISAM"), "{error}");
}

#[tokio::test]
async fn mysql_without_autocommit_commits_keys_and_keeps_the_setting() {
    #[no_repeat_commit(guard = guard, group = "a", key = id, expire = 60, transaction = _tx)]
    async fn run_transaction(guard: &NoRepeat, id: u8, _tx: &mut MySqlConnection) -> CallResult {
        Ok(String::new())
    }

    let server = MySql::with("autocommit = 0").await;
    let pool = MySqlPoolOptions::new()
        .max_connections(1)
        .connect_lazy(&server.url())
        .unwrap();
    let (first, second) = (Consumer::new(pool.clone()), Consumer::new(pool.clone()));
    first.run_replayed(1, false).await.unwrap();
    assert_eq!(server.run("SELECT count(*) FROM no_repeat_keys").await, "1");
    assert_eq!(second.run_replayed(1, false).await.unwrap(), "run 1");
    assert_eq!(second.counter.run_count(), 0);

    run_transaction(&first.guard, 1).await.unwrap();
    let autocommit = sqlx::query_scalar::<_, i64>("SELECT CAST(@@autocommit AS SIGNED)");
    assert_eq!(autocommit.fetch_one(&pool).await.unwrap(), 0);
}

#[tokio::test]
async fn mysql_stores_a_record_of_6_mb_within_a_packet_limit_of_16_mib() {
    const SIZE: usize = 6_000_000;
    let server = MySql::with("max_allowed_packet = 16M").await;
    let pool = MySqlPool::connect_lazy(&server.url()).unwrap();
    let build = || {
        NoRepeat::builder(pool.clone().into())
            .max_response(2 * SIZE)
            .timeout(ms(10_000))
    };
    let (first, second) = (
        Consumer::from_builder(build()),
        Consumer::from_builder(build()),
    );
    first.return_text(SIZE).await.unwrap();
    first.guard.drain().await;
    assert!(second.return_text(SIZE).await.unwrap() == "x".repeat(SIZE));
    assert_eq!(second.counter.run_count(), 0);
}

#[tokio::test]
async fn private_in_memory_sqlite_fails_with_the_cause_and_a_shared_one_works() {
    let pool = SqlitePool::connect_lazy_with(SqliteConnectOptions::new().in_memory(true));
    assert!(get_check_error(pool.clone()).await.contains("private"));
    let consumer = Consumer::new(pool);
    assert_eq!(
        get_code(&consumer.run_replayed(1, false).await),
        "store_unavailable"
    );

    let consumer = Consumer::new(SqlitePool::connect("sqlite::memory:").await.unwrap());
    let ids = (0..200).map(|index| index / 4);
    let calls = consumer.spawn_calls(ids, async |it, id| it.run_replayed(id, false).await);
    assert_eq!(count(&collect_codes(calls).await, "ok"), 200);
    assert_eq!(consumer.counter.run_count(), 50);
}

/// Uses a table with a name that needs quoting, as a store and in a transaction.
macro_rules! assert_table_is_configurable {
    ($pool:expr, $connection:ty, $schema:expr, $quote:literal) => {{
        #[no_repeat_commit(guard = guard, group = "a", key = id, expire = 60, transaction = _tx)]
        async fn run_transaction(guard: &NoRepeat, id: u8, _tx: &mut $connection) -> CallResult {
            Ok(String::new())
        }

        let (pool, name) = ($pool, r#"My "keys" `$1` '?' \"#);
        let builder = NoRepeat::builder(pool.clone().into());
        let consumer = Consumer::from_builder(builder.table_name(name).table_schema($schema));
        consumer.guard.check().await.unwrap();
        for expected in ["ok", "duplicate_request"] {
            assert_eq!(consumer.run_replayed(1, false).await.unwrap(), "run 1");
            assert_eq!(
                get_code(&run_transaction(&consumer.guard, 1).await),
                expected
            );
        }
        let table = [$schema, name]
            .map(|it| format!("{0}{1}{0}", $quote, it.replace($quote, &$quote.repeat(2))));
        let select = format!("SELECT 1 FROM {} WHERE expires_at > 1", table.join("."));
        let rows = sqlx::raw_sql(sqlx::AssertSqlSafe(select))
            .fetch_all(&pool)
            .await;
        assert_eq!(rows.unwrap().len(), 2);
        assert!(
            sqlx::raw_sql("SELECT 1 FROM no_repeat_keys")
                .execute(&pool)
                .await
                .is_err()
        );
    }};
}

#[tokio::test]
async fn postgres_table_name_and_schema_can_be_set() {
    let server = Postgres::start().await;
    server.run(r#"CREATE SCHEMA "My schema""#).await;
    let pool = PgPool::connect_lazy(&server.url()).unwrap();
    assert_table_is_configurable!(pool, sqlx::PgConnection, "My schema", "\"");
}

#[tokio::test]
async fn mysql_table_name_and_schema_can_be_set() {
    let server = MySql::start().await;
    server.run("CREATE DATABASE `My schema`").await;
    let pool = MySqlPool::connect_lazy(&server.url()).unwrap();
    assert_table_is_configurable!(pool, MySqlConnection, "My schema", "`");
}

#[tokio::test]
async fn sqlite_table_name_and_schema_can_be_set() {
    let (_directory, pool) = create_sqlite_pool().await;
    assert_table_is_configurable!(pool, sqlx::SqliteConnection, "main", "\"");
}
