//! Opens the database, and sets it up or upgrades it.

use std::{error::Error, time::Duration};

use actix_web::rt::time::sleep;
use sqlx::{
    Connection, PgConnection, SqliteConnection, SqlitePool,
    postgres::{PgConnectOptions, PgPoolOptions},
    raw_sql,
    sqlite::{SqliteConnectOptions, SqliteJournalMode},
};

use super::Database;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

impl Database {
    /// Opens a `postgres://` URL or an SQLite file.
    pub async fn open(location: &str) -> Result<Self> {
        // A URL may hold a password, so no error repeats one.
        match location.split_once("://") {
            Some(("postgres" | "postgresql", _)) => open_postgres(location)
                .await
                .map_err(|error| format!("cannot open the PostgreSQL database: {error}").into()),
            // Under these two names each connection of a pool would get a database of its own.
            None if !["", ":memory:"].contains(&location) => open_sqlite(location)
                .await
                .map_err(|error| format!("cannot open {location}: {error}").into()),
            _ => Err("--database takes a file's path or a postgres:// URL".into()),
        }
    }
}

async fn open_sqlite(path: &str) -> Result<Database> {
    // SQLite has one writer, so a slow transaction holds up every other write. The timeout lets
    // those wait for their turn, and WAL lets reads go on meanwhile.
    let options = SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .busy_timeout(Duration::from_secs(30));
    let mut connection = connect_to_sqlite(&options).await?;

    // Two instances may start at once.
    let mut set_up = connection.begin_with("BEGIN IMMEDIATE").await?;
    let format: i64 = sqlx::query_scalar("PRAGMA user_version")
        .fetch_one(&mut *set_up)
        .await?;
    let steps = [include_str!("sqlite-1.sql"), include_str!("sqlite-2.sql")];
    let missing = steps.get(usize::try_from(format)?..);
    for step in missing.ok_or("a later version of the service wrote it")? {
        raw_sql(*step).execute(&mut *set_up).await?;
    }
    sqlx::query(INSERT_FIRST_KEY)
        .bind(new_key()?)
        .execute(&mut *set_up)
        .await?;
    set_up.commit().await?;
    connection.close().await?;
    Ok(Database::Sqlite(SqlitePool::connect_with(options).await?))
}

/// The busy timeout does not cover a file's switch to WAL, which two instances may try at once.
async fn connect_to_sqlite(options: &SqliteConnectOptions) -> sqlx::Result<SqliteConnection> {
    const BUSY: &str = "5";
    for _ in 0..100 {
        match SqliteConnection::connect_with(options).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(BUSY) => {
                sleep(Duration::from_millis(20)).await;
            }
            outcome => return outcome,
        }
    }
    SqliteConnection::connect_with(options).await
}

async fn open_postgres(url: &str) -> Result<Database> {
    let options: PgConnectOptions = url.parse()?;
    // A pool would keep trying a server that refuses it, and then report only a timeout.
    let mut connection = PgConnection::connect_with(&options).await?;

    // Two instances may start at once, and `IF NOT EXISTS` alone does not survive that.
    let mut set_up = connection.begin().await?;
    raw_sql("SELECT pg_advisory_xact_lock(hashtext('order-service'))")
        .execute(&mut *set_up)
        .await?;
    raw_sql(include_str!("postgres.sql"))
        .execute(&mut *set_up)
        .await?;
    sqlx::query(INSERT_FIRST_KEY)
        .bind(new_key()?)
        .execute(&mut *set_up)
        .await?;
    set_up.commit().await?;
    connection.close().await?;

    let pool = PgPoolOptions::new().acquire_timeout(Duration::from_secs(5));
    Ok(Database::Postgres(pool.connect_with(options).await?))
}

const INSERT_FIRST_KEY: &str =
    "INSERT INTO signing_key SELECT $1 WHERE NOT EXISTS (SELECT * FROM signing_key)";

fn new_key() -> Result<Vec<u8>> {
    let mut key = vec![0; 32];
    getrandom::fill(&mut key).map_err(|error| error.to_string())?;
    Ok(key)
}
