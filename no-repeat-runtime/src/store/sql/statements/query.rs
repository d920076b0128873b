//! An owned statement, and the encodings of its parameters.

use std::{fmt::Write, iter, time::Duration};

use crate::store::{
    backend::to_milliseconds,
    error::StoreError,
    sql::connection::{SqlConnection, SqlParameter, SqlRows, SqlStatement},
};

/// The number of decimal digits at the start of an encoded replacement.
pub(super) const LENGTH_DIGITS: usize = 10;

/// A statement that owns its text.
pub(crate) struct Query<'a> {
    sql: String,
    parameters: Vec<SqlParameter<'a>>,
    returns_rows: bool,
}

impl<'a> Query<'a> {
    /// Statements with no parameters and no result.
    pub fn script(sql: impl Into<String>) -> Self {
        Self::command(sql.into(), [])
    }

    /// A statement whose result is its affected row count.
    pub(super) fn command(
        sql: String,
        parameters: impl IntoIterator<Item = SqlParameter<'a>>,
    ) -> Self {
        Self {
            sql,
            parameters: Vec::from_iter(parameters),
            returns_rows: false,
        }
    }

    /// A statement whose result is rows.
    pub(super) fn select(
        sql: String,
        parameters: impl IntoIterator<Item = SqlParameter<'a>>,
    ) -> Self {
        Self {
            returns_rows: true,
            ..Self::command(sql, parameters)
        }
    }

    /// The form that a library receives.
    pub fn as_statement(&self) -> SqlStatement<'_> {
        SqlStatement {
            sql: &self.sql,
            parameters: &self.parameters,
            returns_rows: self.returns_rows,
        }
    }

    /// Runs it on `connection`.
    pub async fn run_on(&self, connection: &mut impl SqlConnection) -> Result<SqlRows, StoreError> {
        connection.run_statement(self.as_statement()).await
    }
}

/// One row of a batched write.
#[derive(Clone, Copy)]
pub(crate) struct WriteRow<'a> {
    pub key: &'a str,
    /// The value of an insert, or the [`encode_replacement`] of a replace.
    pub operand: &'a [u8],
    /// Zero expires the row. It is negative in a padding row.
    pub ttl_milliseconds: i64,
}

impl<'a> WriteRow<'a> {
    /// A row that lives for `ttl`.
    pub fn new(key: &'a str, operand: &'a [u8], ttl: Duration) -> Self {
        Self {
            key,
            operand,
            ttl_milliseconds: encode_ttl(ttl),
        }
    }

    pub(super) fn to_parameters(self) -> [SqlParameter<'a>; 3] {
        [
            SqlParameter::Text(self.key),
            SqlParameter::Bytes(self.operand),
            SqlParameter::Integer(self.ttl_milliseconds),
        ]
    }
}

/// Packs the length of `prefix`, `prefix` and `value` into one column, because an upsert's conflict
/// clause sees only the proposed row. A row is replaced if its value starts with `prefix`.
pub(crate) fn encode_replacement(prefix: &[u8], value: &[u8]) -> Vec<u8> {
    let length = format!("{:0LENGTH_DIGITS$}", prefix.len());
    [length.as_bytes(), prefix, value].concat()
}

/// The `value` of [`encode_replacement`].
pub(crate) fn decode_replacement(operand: &[u8]) -> Option<&[u8]> {
    let (length, rest) = operand.split_at_checked(LENGTH_DIGITS)?;
    rest.get(str::from_utf8(length).ok()?.parse().ok()?..)
}

/// Milliseconds, rounded up.
pub(super) fn encode_ttl(ttl: Duration) -> i64 {
    match ttl.is_zero() {
        true => 0,
        false => to_milliseconds(ttl),
    }
}

/// The id of the advisory or named lock that a transaction holds on `key`.
pub(crate) fn hash_lock_id(key: &str) -> i64 {
    let hash = blake3::hash(key.as_bytes());
    i64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

/// Pads `rows` to a power of two, so that a connection prepares few distinct statements. A padding
/// row repeats the last key with a replacement that matches no value.
pub(super) fn pad_rows<'a>(rows: &[WriteRow<'a>]) -> Vec<WriteRow<'a>> {
    let padding = rows.last().map(|last| WriteRow {
        key: last.key,
        operand: b"0000000001",
        ttl_milliseconds: -1,
    });
    pad(rows.iter().copied(), padding)
}

/// Pads `keys` to a power of two by repeating the last one.
pub(super) fn pad_keys<'a>(keys: &[&'a str]) -> Vec<SqlParameter<'a>> {
    let parameters = keys.iter().copied().map(SqlParameter::Text);
    pad(parameters.clone(), parameters.clone().next_back())
}

/// The lock ids of `keys`, padded like [`pad_keys`].
pub(super) fn pad_lock_ids(keys: &[&str]) -> Vec<SqlParameter<'static>> {
    let ids = (keys.iter()).map(|key| SqlParameter::Integer(hash_lock_id(key)));
    pad(ids.clone(), ids.clone().next_back())
}

fn pad<T: Copy>(items: impl ExactSizeIterator<Item = T>, padding: Option<T>) -> Vec<T> {
    let padded_count = items.len().next_power_of_two();
    let padding = padding.into_iter().flat_map(iter::repeat);
    items.chain(padding).take(padded_count).collect()
}

/// `count` copies of `item`, separated by commas.
pub(super) fn repeat_list(item: &str, count: usize) -> String {
    vec![item; count].join(",")
}

/// `row_count` parenthesised rows of PostgreSQL placeholders with `types`, numbered from `$1`.
pub(super) fn number_rows(types: &[&str], row_count: usize) -> String {
    let mut list = String::new();
    for index in 0..row_count * types.len() {
        let separator = match (index, index % types.len()) {
            (0, _) => "(",
            (_, 0) => "),(",
            _ => ",",
        };
        let type_name = types[index % types.len()];
        let _ = write!(list, "{separator}${}::{type_name}", index + 1);
    }
    list + ")"
}
