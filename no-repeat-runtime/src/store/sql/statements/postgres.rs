//! PostgreSQL's statements. None changes the session, so all work behind PgBouncer.
//!
//! Every write is an `INSERT … ON CONFLICT`. That sees the latest committed row at every isolation
//! level, and under `SERIALIZABLE` conflicts with no other key.

use std::time::Duration;

use super::{
    BatchWrite, RowClaim, SWEEP_BATCH_SIZE, Statements, TableName, WriteOptions,
    query::{
        LENGTH_DIGITS, Query, WriteRow, encode_ttl, hash_lock_id, number_rows, pad_keys,
        pad_lock_ids, pad_rows,
    },
};
use crate::store::{
    backend::to_milliseconds,
    sql::connection::SqlParameter::{self, Bytes, Integer, Text},
};

/// `now()` would be the start of the transaction.
const NOW: &str = "(date_part('epoch', clock_timestamp()) * 1000)::bigint";
const RETURNING_NAME: &str = "RETURNING convert_to(name, 'UTF8'), ''::bytea, expires_at";
const CURRENT_ROLE: &str = "convert_to(current_setting('role'), 'UTF8')";

pub(super) struct Postgres {
    table: String,
    index: String,
    /// `INSERT INTO` the table, with the alias `k`.
    insert: String,
    /// Advisory locks span the database, so each lock id is XORed with this, the table's OID.
    table_oid: String,
}

impl Postgres {
    pub fn new(name: &TableName) -> Self {
        let table = name.qualify_name("", "\"");
        let literal = table.replace('\\', "\\\\").replace('\'', "''");
        Self {
            index: name.quote_name("_expires_at", "\""),
            insert: format!("INSERT INTO {table} AS k (name, value, expires_at)"),
            table_oid: format!("E'{literal}'::regclass::oid::bigint"),
            table,
        }
    }
}

/// A condition that is true, and sets the idle timeout to `parameter` unless the application's is
/// shorter. Without it, a client that disconnects without closing its socket keeps its locks.
fn limit_idle_time(parameter: &str) -> String {
    const SETTING: &str = "'idle_in_transaction_session_timeout'";
    format!(
        "set_config({SETTING}, least({parameter}::bigint, nullif(
             date_part('epoch', current_setting({SETTING})::interval) * 1000, 0))::bigint::text, true) <> ''"
    )
}

/// A condition that is true, and sets `lock_timeout` to `$index` for the rest of the statement.
fn limit_lock_wait(index: usize) -> String {
    format!("(SELECT set_config('lock_timeout', ${index}::bigint::text, true)) <> ''")
}

/// Milliseconds in the range of a timeout setting.
fn encode_timeout(timeout: Duration) -> SqlParameter<'static> {
    Integer(to_milliseconds(timeout).min(i32::MAX.into()))
}

impl Statements for Postgres {
    fn create_table(&self) -> String {
        let Self { table, index, .. } = self;
        format!(
            "CREATE TABLE IF NOT EXISTS {table} (name text COLLATE \"C\" PRIMARY KEY, \
             value bytea NOT NULL, expires_at bigint NOT NULL); \
             CREATE INDEX IF NOT EXISTS {index} ON {table} (expires_at);"
        )
    }

    /// The statements of a script share a transaction. `lock_timeout` ends a backend that waits for
    /// a table lock, which closing its socket does not.
    fn limit_script_lock_wait(&self, lock_timeout: Duration) -> String {
        let milliseconds = to_milliseconds(lock_timeout).min(i32::MAX.into());
        format!("SET LOCAL lock_timeout = {milliseconds};")
    }

    fn probe(&self, lock_timeout: Duration) -> Query<'static> {
        Query::script(format!(
            "{} {} SELECT '', '', 0 WHERE false
             ON CONFLICT (name) DO UPDATE SET value = k.value, expires_at = k.expires_at",
            self.limit_script_lock_wait(lock_timeout),
            self.insert
        ))
    }

    fn describe_table(&self) -> Query<'_> {
        let sql = "SELECT convert_to(nspname, 'UTF8'), ''::bytea, 0::bigint
             FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
             WHERE pg_class.oid = to_regclass($1::text)";
        Query::select(sql.into(), [Text(&self.table)])
    }

    fn check_lock_functions(&self) -> Option<Query<'static>> {
        let (oid, limit) = (&self.table_oid, limit_idle_time("1000"));
        Some(Query::script(format!(
            "SELECT pg_try_advisory_xact_lock({oid}), {limit}, count(*) FROM pg_locks"
        )))
    }

    fn sweep(&self) -> Query<'static> {
        let table = &self.table;
        let sql = format!(
            "DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {table}
                 WHERE expires_at <= (date_part('epoch', now()) * 1000)::bigint
                 ORDER BY expires_at LIMIT $1::bigint FOR UPDATE SKIP LOCKED))"
        );
        Query::command(sql, [Integer(SWEEP_BATCH_SIZE.cast_signed())])
    }

    fn read<'a>(&self, keys: &[&'a str]) -> Query<'a> {
        let keys = pad_keys(keys);
        let sql = format!(
            "SELECT convert_to(name, 'UTF8'), value, expires_at - {NOW} FROM {}
             WHERE name IN ({}) AND expires_at > {NOW}",
            self.table,
            number_rows(&["text"], keys.len())
        );
        Query::select(sql, keys)
    }

    /// Trying the lock instead would make a concurrent claim fail.
    fn find_key_locks(&self, keys: &[&str]) -> Option<Query<'static>> {
        let lock_ids = pad_lock_ids(keys);
        let sql = format!(
            "SELECT ''::bytea, ''::bytea, id FROM (
                 SELECT ((classid::bigint << 32) | objid::bigint) # {} AS id FROM pg_locks
                 WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
             ) AS locks WHERE id IN ({})",
            self.table_oid,
            number_rows(&["bigint"], lock_ids.len())
        );
        Some(Query::select(sql, lock_ids))
    }

    /// The shared advisory lock skips a key that a handler's transaction holds.
    fn insert<'a>(&self, rows: &[WriteRow<'a>], options: WriteOptions) -> BatchWrite<'a> {
        let rows = pad_rows(rows);
        let sql = format!(
            "{} SELECT name, value, {NOW} + ttl FROM (VALUES {}) AS batch (name, value, ttl, lock_id)
             WHERE ttl >= 0 AND {} AND pg_try_advisory_xact_lock_shared(lock_id # {})
             ON CONFLICT (name) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
             WHERE k.expires_at <= {NOW} {RETURNING_NAME}",
            self.insert,
            number_rows(&["text", "bytea", "bigint", "bigint"], rows.len()),
            limit_lock_wait(rows.len() * 4 + 1),
            self.table_oid,
        );
        let parameters = rows.into_iter().flat_map(|row| {
            let lock_id = Integer(hash_lock_id(row.key));
            row.to_parameters().into_iter().chain([lock_id])
        });
        let lock_timeout = encode_timeout(options.lock_timeout);
        BatchWrite::Returning(Query::select(sql, parameters.chain([lock_timeout])))
    }

    /// It takes no advisory locks, because a batch of renewals could fill the server's lock table.
    fn replace<'a>(&self, rows: &[WriteRow<'a>], options: WriteOptions) -> BatchWrite<'a> {
        let rows = pad_rows(rows);
        let length = format!("encode(substr(excluded.value, 1, {LENGTH_DIGITS}), 'escape')::int");
        let sql = format!(
            "{} SELECT name, value, -ttl FROM (VALUES {}) AS batch (name, value, ttl)
             WHERE ttl >= 0 AND {}
             ON CONFLICT (name) DO UPDATE SET value = substr(excluded.value, {LENGTH_DIGITS} + 1 + {length}),
                 expires_at = CASE excluded.expires_at WHEN 0 THEN 1 ELSE {NOW} - excluded.expires_at END
             WHERE k.expires_at > {NOW}
                 AND substr(k.value, 1, {length}) = substr(excluded.value, {LENGTH_DIGITS} + 1, {length})
             {RETURNING_NAME}",
            self.insert,
            number_rows(&["text", "bytea", "bigint"], rows.len()),
            limit_lock_wait(rows.len() * 3 + 1),
        );
        let parameters = rows.into_iter().flat_map(WriteRow::to_parameters);
        let lock_timeout = encode_timeout(options.lock_timeout);
        BatchWrite::Returning(Query::select(sql, parameters.chain([lock_timeout])))
    }

    fn set_idle_timeout(&self, idle_timeout: Duration) -> Option<Query<'static>> {
        let sql = format!("SELECT {}", limit_idle_time("$1"));
        Some(Query::command(sql, [encode_timeout(idle_timeout)]))
    }

    fn lock_key(&self, key: &str) -> Option<Query<'static>> {
        let sql = format!(
            "SELECT ''::bytea, ''::bytea, pg_try_advisory_xact_lock($1::bigint # {})::int::bigint",
            self.table_oid
        );
        Some(Query::select(sql, [Integer(hash_lock_id(key))]))
    }

    fn claim<'a>(&self, claim: RowClaim<'a>) -> Query<'a> {
        let sql = format!(
            "{} SELECT $1::text, $2::bytea, {NOW} + $3::bigint
             WHERE pg_try_advisory_xact_lock($4::bigint # {}) AND {}
             ON CONFLICT (name) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
             WHERE k.expires_at <= {NOW} OR k.value = $6::bytea",
            self.insert,
            self.table_oid,
            limit_idle_time("$5"),
        );
        let parameters = [
            Text(claim.key),
            Bytes(claim.value),
            Integer(encode_ttl(claim.ttl)),
            Integer(hash_lock_id(claim.key)),
            encode_timeout(claim.idle_timeout),
            Bytes(claim.superseded_value),
        ];
        match claim.selects_role {
            true => Query::select(
                format!("{sql} RETURNING ''::bytea, {CURRENT_ROLE}, 0::bigint"),
                parameters,
            ),
            false => Query::command(sql, parameters),
        }
    }

    /// `OFFSET 0` makes the subquery read the role before it is set.
    fn swap_role<'a>(&self, role: &'a str) -> Option<Query<'a>> {
        let sql = format!(
            "SELECT ''::bytea, previous, length(set_config('role', $1::text, true))::bigint
             FROM (SELECT {CURRENT_ROLE} AS previous OFFSET 0) AS role"
        );
        Some(Query::select(sql, [Text(role)]))
    }

    /// Without the claim, `expires_at` becomes -1 and the cast fails. A pipelined `COMMIT` then rolls
    /// back, which it would not do after a statement that had only matched no row.
    fn finish<'a>(
        &self,
        key: &'a str,
        claim: &'a [u8],
        value: &'a [u8],
        ttl: Duration,
    ) -> Query<'a> {
        let sql = format!(
            "{} VALUES ($1::text, $2::bytea, -1) ON CONFLICT (name) DO UPDATE SET value = excluded.value,
                 expires_at = CASE WHEN k.value <> $3::bytea THEN -1 WHEN $4::bigint = 0 THEN 0
                     ELSE greatest(k.expires_at, {NOW} + $4::bigint) END
             RETURNING CASE expires_at WHEN -1 THEN 'the claim was rolled back' ELSE '0' END::int",
            self.insert
        );
        let ttl = Integer(encode_ttl(ttl));
        Query::command(sql, [Text(key), Bytes(value), Bytes(claim), ttl])
    }

    fn reserve<'a>(&self, key: &'a str, placeholder: &'a [u8]) -> Vec<Query<'a>> {
        let sql = format!(
            "{} VALUES ($1::text, $2::bytea, 0) ON CONFLICT (name) DO UPDATE
             SET value = CASE WHEN k.expires_at <= {NOW} THEN excluded.value ELSE k.value END
             RETURNING ''::bytea, value, 0::bigint",
            self.insert
        );
        vec![Query::select(sql, [Text(key), Bytes(placeholder)])]
    }
}
