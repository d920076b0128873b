//! SQLite's statements. It has one writer at a time, so a key needs no lock of its own.

use std::time::Duration;

use super::{
    BatchWrite, RowClaim, SWEEP_BATCH_SIZE, Statements, TableName, WriteOptions,
    query::{LENGTH_DIGITS, Query, WriteRow, encode_ttl, pad_keys, pad_rows, repeat_list},
};
use crate::store::sql::connection::SqlParameter::{Bytes, Integer, Text};

const NOW: &str = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)";
const RETURNING_NAME: &str = "RETURNING CAST(name AS BLOB), x'', expires_at";

pub(super) struct Sqlite {
    name: TableName,
    table: String,
    /// `INSERT INTO` the table.
    insert: String,
}

impl Sqlite {
    pub fn new(name: &TableName) -> Self {
        let table = name.qualify_name("", "\"");
        Self {
            name: name.clone(),
            insert: format!("INSERT INTO {table} (name, value, expires_at)"),
            table,
        }
    }

    /// An upsert of `rows`, in which `column3` is the TTL.
    fn upsert<'a>(&self, rows: &[WriteRow<'a>], expires_at: &str, update: &str) -> BatchWrite<'a> {
        let rows = pad_rows(rows);
        let sql = format!(
            "{} SELECT column1, column2, {expires_at} FROM (VALUES {}) WHERE column3 >= 0
             ON CONFLICT (name) DO UPDATE {update} {RETURNING_NAME}",
            self.insert,
            repeat_list("(?, ?, ?)", rows.len())
        );
        let parameters = rows.into_iter().flat_map(WriteRow::to_parameters);
        BatchWrite::Returning(Query::select(sql, parameters))
    }
}

impl Statements for Sqlite {
    fn create_table(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (name TEXT NOT NULL PRIMARY KEY, value BLOB NOT NULL, \
             expires_at INTEGER NOT NULL); CREATE INDEX IF NOT EXISTS {} ON {} (expires_at);",
            self.table,
            self.name.qualify_name("_expires_at", "\""),
            self.name.quote_name("", "\"")
        )
    }

    /// A blocked batch returns to its queue quickly, so that renewals overtake it.
    fn configure_session(&self, _is_writer: bool) -> Option<Query<'static>> {
        Some(Query::script("PRAGMA busy_timeout = 20"))
    }

    fn probe(&self, _lock_timeout: Duration) -> Query<'static> {
        let table = &self.table;
        Query::script(format!(
            "SELECT name, value, expires_at FROM {table} WHERE 0"
        ))
    }

    /// `number` is 1 if the database has no file.
    fn describe_table(&self) -> Query<'_> {
        let sql = "SELECT CAST(name AS BLOB), x'', file = '' FROM pragma_database_list
             WHERE name = ? COLLATE NOCASE";
        let schema = self.name.schema.as_deref().unwrap_or("main");
        Query::select(sql.into(), [Text(schema)])
    }

    fn sweep(&self) -> Query<'static> {
        let table = &self.table;
        let sql = format!(
            "DELETE FROM {table} WHERE rowid IN
             (SELECT rowid FROM {table} WHERE expires_at <= {NOW} LIMIT ?)"
        );
        Query::command(sql, [Integer(SWEEP_BATCH_SIZE.cast_signed())])
    }

    fn read<'a>(&self, keys: &[&'a str]) -> Query<'a> {
        let keys = pad_keys(keys);
        let sql = format!(
            "SELECT CAST(name AS BLOB), value, expires_at - {NOW} FROM {}
             WHERE name IN ({}) AND +expires_at > {NOW}",
            self.table,
            repeat_list("?", keys.len())
        );
        Query::select(sql, keys)
    }

    /// A released row has an `expires_at` of at most 1.
    fn insert<'a>(&self, rows: &[WriteRow<'a>], options: WriteOptions) -> BatchWrite<'a> {
        let cutoff = if options.keeps_expired_rows { "1" } else { NOW };
        let update = format!(
            "SET value = excluded.value, expires_at = excluded.expires_at WHERE expires_at <= {cutoff}"
        );
        self.upsert(rows, &format!("{NOW} + column3"), &update)
    }

    /// It also matches an expired row that was not released, because any long transaction delays
    /// renewals. The unchanged value proves that no other call has had the key.
    fn replace<'a>(&self, rows: &[WriteRow<'a>], _options: WriteOptions) -> BatchWrite<'a> {
        let length = format!("CAST(substr(excluded.value, 1, {LENGTH_DIGITS}) AS INTEGER)");
        let update = format!(
            "SET value = substr(excluded.value, {LENGTH_DIGITS} + 1 + {length}),
                 expires_at = CASE excluded.expires_at WHEN 0 THEN 1 ELSE {NOW} - excluded.expires_at END
             WHERE expires_at > 1
                 AND substr(value, 1, {length}) = substr(excluded.value, {LENGTH_DIGITS} + 1, {length})"
        );
        self.upsert(rows, "-column3", &update)
    }

    fn claim<'a>(&self, claim: RowClaim<'a>) -> Query<'a> {
        let sql = format!(
            "{} VALUES (?, ?, {NOW} + ?)
             ON CONFLICT (name) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
             WHERE expires_at <= {NOW} OR value = ?",
            self.insert
        );
        let row = WriteRow::new(claim.key, claim.value, claim.ttl).to_parameters();
        Query::command(sql, row.into_iter().chain([Bytes(claim.superseded_value)]))
    }

    fn finish<'a>(
        &self,
        key: &'a str,
        claim: &'a [u8],
        value: &'a [u8],
        ttl: Duration,
    ) -> Query<'a> {
        let sql = format!(
            "UPDATE {} SET value = ?, expires_at = CASE ? WHEN 0 THEN 0 ELSE max(expires_at, {NOW} + ?) END
             WHERE name = ? AND value = ?",
            self.table
        );
        let ttl = Integer(encode_ttl(ttl));
        Query::command(sql, [Bytes(value), ttl, ttl, Text(key), Bytes(claim)])
    }

    fn reserve<'a>(&self, key: &'a str, placeholder: &'a [u8]) -> Vec<Query<'a>> {
        let sql = format!(
            "{} VALUES (?, ?, 0) ON CONFLICT (name) DO UPDATE
             SET value = CASE WHEN expires_at <= {NOW} THEN excluded.value ELSE value END
             RETURNING x'', value, 0",
            self.insert
        );
        vec![Query::select(sql, [Text(key), Bytes(placeholder)])]
    }
}
