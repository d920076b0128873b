//! The statements for MySQL and MariaDB.
//!
//! Transactions that wait on one duplicate `INSERT` deadlock when the first rolls back. So a named
//! lock lets only one of them reach the row.
//!
//! In `ON DUPLICATE KEY UPDATE`, an assignment sees the result of the one before it. On MariaDB
//! that also holds for `VALUES(value)`, so no statement reads it after `value` is assigned.

use std::time::Duration;

use super::{
    BatchWrite, DEFAULT_TABLE_NAME, RowClaim, SWEEP_BATCH_SIZE, Statements, TableName,
    WriteOptions,
    query::{
        LENGTH_DIGITS, Query, WriteRow, encode_ttl, hash_lock_id, pad_keys, pad_lock_ids, pad_rows,
        repeat_list,
    },
};
use crate::store::sql::connection::SqlParameter::{Bytes, Integer, Text};

/// It is constant within a statement.
const NOW: &str = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)";
const COLUMNS: &str = "(name, value, expires_at)";

pub(super) struct MySql {
    name: TableName,
    table: String,
    /// Named locks span the server and have short names, so each includes a checksum of this.
    lock_scope: String,
}

impl MySql {
    pub fn new(name: &TableName) -> Self {
        let mut scope = name.schema.clone().unwrap_or_default();
        if name.name != DEFAULT_TABLE_NAME {
            scope.extend([".", &name.name]);
        }
        let hex: String = scope.bytes().map(|byte| format!("{byte:02x}")).collect();
        Self {
            name: name.clone(),
            table: name.qualify_name("", "`"),
            lock_scope: format!("x'{hex}'"),
        }
    }

    /// The name of the lock whose id is the expression `lock_id`.
    fn format_lock_name(&self, lock_id: impl std::fmt::Display) -> String {
        let scope = &self.lock_scope;
        format!("CONCAT('no_repeat:', CRC32({scope}), ':', {lock_id})")
    }
}

impl Statements for MySql {
    fn create_table(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (name VARBINARY(767) PRIMARY KEY, value LONGBLOB NOT NULL, \
             expires_at BIGINT NOT NULL, INDEX (expires_at)) ENGINE = InnoDB;",
            self.table
        )
    }

    /// A writer must see uncommitted rows in `find_row_locks`. Neither level takes gap locks, which
    /// would make the sweep block new keys.
    fn configure_session(&self, is_writer: bool) -> Option<Query<'static>> {
        let level = if is_writer {
            "UNCOMMITTED"
        } else {
            "COMMITTED"
        };
        Some(Query::script(format!(
            "SET autocommit = 1, lock_wait_timeout = 1, innodb_lock_wait_timeout = 1;
             SET SESSION TRANSACTION ISOLATION LEVEL READ {level}"
        )))
    }

    fn probe(&self, _lock_timeout: Duration) -> Query<'static> {
        Query::script(format!(
            "SELECT name, value, expires_at FROM {} WHERE 1 = 0 FOR UPDATE SKIP LOCKED",
            self.table
        ))
    }

    fn describe_table(&self) -> Query<'_> {
        let sql = "SELECT CAST(table_schema AS BINARY), CAST(IF(transactions = 'YES', '',
                 CONCAT('has the engine ', engine, ', which has no transactions: use InnoDB')) AS BINARY), CAST(0 AS SIGNED)
             FROM information_schema.tables JOIN information_schema.engines USING (engine)
             WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ?";
        let schema = self.name.schema.as_deref().unwrap_or_default();
        Query::select(sql.into(), [Text(schema), Text(&self.name.name)])
    }

    fn check_lock_functions(&self) -> Option<Query<'static>> {
        let lock = self.format_lock_name("'check'");
        Some(Query::script(format!(
            "SELECT GET_LOCK({lock}, 0), IS_USED_LOCK({lock}), RELEASE_LOCK({lock})"
        )))
    }

    fn sweep(&self) -> Query<'static> {
        let table = &self.table;
        let sql = format!(
            "DELETE {table} FROM (SELECT name FROM {table} WHERE expires_at <= {NOW}
                 ORDER BY expires_at LIMIT ? FOR UPDATE SKIP LOCKED) AS expired
             STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {table}.name = expired.name"
        );
        Query::command(sql, [Integer(SWEEP_BATCH_SIZE.cast_signed())])
    }

    fn read<'a>(&self, keys: &[&'a str]) -> Query<'a> {
        let keys = pad_keys(keys);
        let sql = format!(
            "SELECT name, value, expires_at - {NOW} FROM {} FORCE INDEX (PRIMARY)
             WHERE name IN ({}) AND expires_at > {NOW}",
            self.table,
            repeat_list("?", keys.len())
        );
        Query::select(sql, keys)
    }

    fn find_key_locks(&self, keys: &[&str]) -> Option<Query<'static>> {
        let lock_ids = pad_lock_ids(keys);
        let sql = format!(
            "SELECT '', '', id FROM ({}) AS batch WHERE IS_USED_LOCK({}) IS NOT NULL",
            vec!["SELECT CAST(? AS SIGNED) AS id"; lock_ids.len()].join(" UNION ALL "),
            self.format_lock_name("id")
        );
        Some(Query::select(sql, lock_ids))
    }

    /// MySQL's shortest lock timeout is 1 s, and an upsert has no `SKIP LOCKED`.
    fn find_row_locks<'a>(&self, keys: &[&'a str]) -> Option<Query<'a>> {
        let keys = pad_keys(keys);
        let rows = format!(
            "FROM {} FORCE INDEX (PRIMARY) WHERE name IN ({})",
            self.table,
            repeat_list("?", keys.len())
        );
        let sql = format!(
            "(SELECT name, '', CAST(0 AS SIGNED) {rows})
             UNION ALL (SELECT name, '', CAST(1 AS SIGNED) {rows} FOR UPDATE SKIP LOCKED)"
        );
        Some(Query::select(sql, keys.repeat(2)))
    }

    /// An upsert counts an inserted row and an unchanged row alike, so only the count of
    /// `INSERT IGNORE` proves a write.
    fn insert<'a>(&self, rows: &[WriteRow<'a>], options: WriteOptions) -> BatchWrite<'a> {
        let (table, padded) = (&self.table, pad_rows(rows));
        let values = repeat_list(&format!("(?, ?, {NOW} + ?)"), padded.len());
        let sql = match options.expects_no_rows {
            true => format!("INSERT IGNORE INTO {table} {COLUMNS} VALUES {values}"),
            false => format!(
                "INSERT INTO {table} {COLUMNS} VALUES {values} ON DUPLICATE KEY UPDATE
                 value = IF(expires_at <= {NOW}, VALUES(value), value),
                 expires_at = IF(expires_at <= {NOW}, VALUES(expires_at), expires_at)"
            ),
        };
        let query = Query::command(sql, padded.into_iter().flat_map(WriteRow::to_parameters));
        BatchWrite::Counted(query, options.expects_no_rows.then_some(rows.len() as u64))
    }

    /// A changed row counts as two, and any other row as one.
    fn replace<'a>(&self, rows: &[WriteRow<'a>], _options: WriteOptions) -> BatchWrite<'a> {
        let padded = pad_rows(rows);
        let length = format!("CAST(LEFT(VALUES(value), {LENGTH_DIGITS}) AS UNSIGNED)");
        let matches = format!(
            "expires_at > {NOW}
             AND LEFT(value, {length}) = SUBSTRING(VALUES(value), {LENGTH_DIGITS} + 1, {length})"
        );
        let sql = format!(
            "INSERT INTO {} {COLUMNS} VALUES {} ON DUPLICATE KEY UPDATE
             expires_at = IF({matches}, IF(VALUES(expires_at) = 0, 1, {NOW} - VALUES(expires_at)), expires_at),
             value = IF({matches}, SUBSTRING(VALUES(value), {LENGTH_DIGITS} + 1 + {length}), value)",
            self.table,
            repeat_list("(?, ?, 0 - ?)", padded.len())
        );
        let complete_count = (rows.len() + padded.len()) as u64;
        let query = Query::command(sql, padded.into_iter().flat_map(WriteRow::to_parameters));
        BatchWrite::Counted(query, Some(complete_count))
    }

    /// A deadlock ends the transaction, and autocommit would then commit the handler's later
    /// statements. A client that disconnects silently keeps its lock until `wait_timeout`.
    fn prepare_connection(&self, idle_timeout: Duration) -> Option<Query<'static>> {
        Some(Query::script(format!(
            "SET @no_repeat_wait = @@wait_timeout, @no_repeat_autocommit = @@autocommit + 0,
             autocommit = 0, wait_timeout = CAST(LEAST(@@wait_timeout, {}) AS UNSIGNED)",
            idle_timeout.as_millis().div_ceil(1000)
        )))
    }

    fn restore_connection(&self, key: &str) -> Option<Query<'static>> {
        Some(Query::script(format!(
            "SET @no_repeat_released = RELEASE_LOCK({}),
             autocommit = CAST(@no_repeat_autocommit AS UNSIGNED),
             wait_timeout = CAST(@no_repeat_wait AS UNSIGNED)",
            self.format_lock_name(hash_lock_id(key))
        )))
    }

    fn lock_key(&self, key: &str) -> Option<Query<'static>> {
        let lock = self.format_lock_name("CAST(? AS SIGNED)");
        let sql = format!("SELECT '', '', CAST(COALESCE(GET_LOCK({lock}, 0), 0) AS SIGNED)");
        Some(Query::select(sql, [Integer(hash_lock_id(key))]))
    }

    /// A held row is changed too, so that only an insert counts as one. The rollback undoes that.
    fn claim<'a>(&self, claim: RowClaim<'a>) -> Query<'a> {
        let sql = format!(
            "INSERT INTO {} {COLUMNS} VALUES (?, ?, {NOW} + ?) ON DUPLICATE KEY UPDATE
             value = IF(expires_at <= {NOW} OR value = CAST(? AS BINARY), VALUES(value), value),
             expires_at = IF(value = CAST(? AS BINARY), VALUES(expires_at), expires_at + 1)",
            self.table
        );
        let row = WriteRow::new(claim.key, claim.value, claim.ttl).to_parameters();
        let conditions = [Bytes(claim.superseded_value), Bytes(claim.value)];
        Query::command(sql, row.into_iter().chain(conditions))
    }

    fn finish<'a>(
        &self,
        key: &'a str,
        claim: &'a [u8],
        value: &'a [u8],
        ttl: Duration,
    ) -> Query<'a> {
        let sql = format!(
            "UPDATE {} SET value = ?, expires_at = IF(? = 0, 0, GREATEST(expires_at, {NOW} + ?))
             WHERE name = ? AND value = CAST(? AS BINARY)",
            self.table
        );
        let ttl = Integer(encode_ttl(ttl));
        Query::command(sql, [Bytes(value), ttl, ttl, Text(key), Bytes(claim)])
    }

    /// `FOR UPDATE` reads the latest row, not the transaction's snapshot.
    fn reserve<'a>(&self, key: &'a str, placeholder: &'a [u8]) -> Vec<Query<'a>> {
        let table = &self.table;
        let insert = format!(
            "INSERT INTO {table} {COLUMNS} VALUES (?, ?, 0)
             ON DUPLICATE KEY UPDATE value = IF(expires_at <= {NOW}, VALUES(value), value)"
        );
        let read = format!("SELECT name, value, expires_at FROM {table} WHERE name = ? FOR UPDATE");
        vec![
            Query::command(insert, [Text(key), Bytes(placeholder)]),
            Query::select(read, [Text(key)]),
        ]
    }
}
