//! The SQL for one table. Each database has one file, and all libraries share it.

mod mysql;
mod postgres;
mod query;
mod sqlite;

use std::time::Duration;

pub(crate) use self::query::Query;
pub(super) use self::query::{WriteRow, decode_replacement, encode_replacement, hash_lock_id};
use super::connection::SqlDialect;
use crate::store::error::{StoreError, StoreErrorKind};

const DEFAULT_TABLE_NAME: &str = "no_repeat_keys";
/// One sweep deletes at most this many rows.
pub(crate) const SWEEP_BATCH_SIZE: u64 = 500;

/// The unquoted name of the guard's table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TableName {
    /// `None` means the connection's default schema.
    pub schema: Option<String>,
    pub name: String,
}

impl Default for TableName {
    fn default() -> Self {
        Self {
            schema: None,
            name: DEFAULT_TABLE_NAME.into(),
        }
    }
}

impl TableName {
    /// The statements for this table in `dialect`.
    pub fn build_statements(&self, dialect: SqlDialect) -> Box<dyn Statements> {
        match dialect {
            SqlDialect::Postgres => Box::new(postgres::Postgres::new(self)),
            SqlDialect::MySql => Box::new(mysql::MySql::new(self)),
            SqlDialect::Sqlite => Box::new(sqlite::Sqlite::new(self)),
        }
    }

    /// The table's name followed by `suffix`, as an identifier between `quote`s if it needs them.
    fn quote_name(&self, suffix: &str, quote: &str) -> String {
        let name = format!("{}{suffix}", self.name);
        match self.name == DEFAULT_TABLE_NAME {
            true => name,
            false => quote_identifier(&name, quote),
        }
    }

    /// Like [`Self::quote_name`], with the schema in front.
    fn qualify_name(&self, suffix: &str, quote: &str) -> String {
        let name = self.quote_name(suffix, quote);
        match &self.schema {
            Some(schema) => format!("{}.{name}", quote_identifier(schema, quote)),
            None => name,
        }
    }
}

fn quote_identifier(identifier: &str, quote: &str) -> String {
    let escaped = identifier.replace(quote, &quote.repeat(2));
    format!("{quote}{escaped}{quote}")
}

/// The settings of one batched write.
#[derive(Clone, Copy)]
pub(crate) struct WriteOptions {
    /// PostgreSQL: how long the statement waits for a row lock.
    pub lock_timeout: Duration,
    /// MySQL: no key of the batch had a row a moment ago.
    pub expects_no_rows: bool,
    /// SQLite: an insert does not overwrite an expired row.
    pub keeps_expired_rows: bool,
}

/// The parameters of a claim in a handler's transaction.
#[derive(Clone, Copy)]
pub(crate) struct RowClaim<'a> {
    pub key: &'a str,
    pub value: &'a [u8],
    /// A live row with this value is overwritten.
    pub superseded_value: &'a [u8],
    pub ttl: Duration,
    /// How long the transaction may be idle before the server ends it.
    pub idle_timeout: Duration,
    /// PostgreSQL: the statement returns the current role, which makes it slower.
    pub selects_role: bool,
}

/// Builds one database's statements. A row is live until its `expires_at`.
pub(crate) trait Statements: Send + Sync {
    /// Creates the table. This is a stored format: see `docs/formats.md`.
    fn create_table(&self) -> String;

    /// Adds the SQL that creates the table to `error`.
    fn explain_missing_table(&self, error: &StoreError) -> StoreError {
        let sql = self.create_table();
        let message = format_args!("{error}. If the guard's table is missing, run: {sql}");
        StoreError::from_message(StoreErrorKind::Configuration, message)
    }

    /// Configures a connection that only the guard uses.
    fn configure_session(&self, _is_writer: bool) -> Option<Query<'static>> {
        None
    }

    /// A prefix that limits how long a script waits for a table lock, where a session does not.
    fn limit_script_lock_wait(&self, _lock_timeout: Duration) -> String {
        String::new()
    }

    /// Fails if the table is missing, locked or not usable. It modifies nothing.
    fn probe(&self, lock_timeout: Duration) -> Query<'static>;

    /// Selects the table's schema as `name`. `value` is empty, or says why the table is unsuitable.
    fn describe_table(&self) -> Query<'_>;

    /// Fails if the server lacks a function that `transaction` needs.
    fn check_lock_functions(&self) -> Option<Query<'static>> {
        None
    }

    /// Deletes up to [`SWEEP_BATCH_SIZE`] expired rows, and skips locked ones.
    fn sweep(&self) -> Query<'static>;

    /// Selects the live rows of `keys`, with the remaining milliseconds as `number`.
    fn read<'a>(&self, keys: &[&'a str]) -> Query<'a>;

    /// Selects as `number` the lock id of each of `keys` that a handler's transaction holds.
    fn find_key_locks(&self, _keys: &[&str]) -> Option<Query<'static>> {
        None
    }

    /// Where a write cannot time out quickly: selects each existing row of `keys` with `number` 0,
    /// and again with `number` 1 if it is not locked.
    fn find_row_locks<'a>(&self, _keys: &[&'a str]) -> Option<Query<'a>> {
        None
    }

    /// Writes each row whose key has no live row. `rows` are sorted and unique.
    fn insert<'a>(&self, rows: &[WriteRow<'a>], options: WriteOptions) -> BatchWrite<'a>;

    /// Applies each row's [`encode_replacement`]. `rows` are sorted and unique.
    ///
    /// It is an upsert, which always uses the primary key, whereas a cached plan for an `UPDATE`
    /// can be a sequential scan. For an absent key it inserts a row that is already expired.
    fn replace<'a>(&self, rows: &[WriteRow<'a>], options: WriteOptions) -> BatchWrite<'a>;

    /// Configures the application's connection before `BEGIN`.
    fn prepare_connection(&self, _idle_timeout: Duration) -> Option<Query<'static>> {
        None
    }

    /// Undoes [`Self::prepare_connection`] and [`Self::lock_key`], after the transaction.
    fn restore_connection(&self, _key: &str) -> Option<Query<'static>> {
        None
    }

    /// Sets the idle timeout of a transaction that has no claim.
    fn set_idle_timeout(&self, _idle_timeout: Duration) -> Option<Query<'static>> {
        None
    }

    /// Locks `key` without waiting. Selects `number` 1 if the transaction has the lock.
    fn lock_key(&self, _key: &str) -> Option<Query<'static>> {
        None
    }

    /// Writes the claim unless the key is held. If it was written, it affects one row, or returns
    /// one whose `value` is the role. On MySQL a count of 2 is ambiguous.
    fn claim<'a>(&self, claim: RowClaim<'a>) -> Query<'a>;

    /// Sets the transaction's role, and selects the previous one as `value`.
    fn swap_role<'a>(&self, _role: &'a str) -> Option<Query<'a>> {
        None
    }

    /// Replaces `claim` with `value`, which lives for at least `ttl`, or expires if `ttl` is zero.
    /// If the row does not hold `claim`, PostgreSQL raises an error and the others affect no row.
    fn finish<'a>(
        &self,
        key: &'a str,
        claim: &'a [u8],
        value: &'a [u8],
        ttl: Duration,
    ) -> Query<'a>;

    /// Writes an expired row with `placeholder` unless the key has a live row, and locks the row.
    /// The last query selects the row's value.
    fn reserve<'a>(&self, key: &'a str, placeholder: &'a [u8]) -> Vec<Query<'a>>;
}

/// A statement that writes a batch, and how to tell which rows it has written.
pub(crate) enum BatchWrite<'a> {
    /// It selects each written row's `name` with a positive `number`.
    Returning(Query<'a>),
    /// All rows were written if it affects this many. Otherwise they must be read.
    Counted(Query<'a>, Option<u64>),
}
