//! The public trait through which the guard runs a statement on any database library.

use crate::store::error::{StoreError, StoreErrorKind};

/// A connection or an open transaction that can run one statement.
///
/// The Cargo features `postgres`, `mysql`, `sqlite`, `sea-orm`, `diesel-async` and `tokio-postgres`
/// implement it for their libraries. Implement it to use another library, or another version.
///
/// # Cancel safety
///
/// The future is dropped if the guarded call is cancelled. The statement may still be applied.
///
/// # Example
///
/// ```
/// use no_repeat_runtime::{SqlConnection, SqlDialect, SqlRows, SqlStatement, StoreError};
///
/// /// Logs each statement before the inner connection runs it.
/// struct Logged<C>(C);
///
/// impl<C: SqlConnection> SqlConnection for Logged<C> {
///     fn dialect(&self) -> SqlDialect {
///         self.0.dialect()
///     }
///
///     async fn run_statement(&mut self, statement: SqlStatement<'_>) -> Result<SqlRows, StoreError> {
///         println!("{}", statement.sql);
///         self.0.run_statement(statement).await
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "the guard cannot run SQL on `{Self}`",
    note = "the Cargo features `postgres`, `mysql` and `sqlite` (sqlx 0.9), `sea-orm` (2), `diesel-async` (0.10) and `tokio-postgres` (0.7) of no-repeat-runtime add their connections and transactions",
    note = "for another library or version, implement `SqlConnection` on a wrapper"
)]
pub trait SqlConnection: Send {
    /// The kind of database behind the connection.
    fn dialect(&self) -> SqlDialect;

    /// Runs `statement`. [`SqlDialect::classify_error`] gives the kind for a server's error.
    fn run_statement(
        &mut self,
        statement: SqlStatement<'_>,
    ) -> impl Future<Output = Result<SqlRows, StoreError>> + Send;
}

/// A kind of database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SqlDialect {
    /// PostgreSQL. Placeholders are `$1`, `$2` and so on.
    Postgres,
    /// MySQL or MariaDB. Placeholders are `?`.
    MySql,
    /// SQLite. Placeholders are `?`.
    Sqlite,
}

/// SQL text and its parameters.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SqlStatement<'a> {
    /// The text, with the dialect's placeholders.
    pub sql: &'a str,
    /// One value for each placeholder.
    pub parameters: &'a [SqlParameter<'a>],
    /// Whether the guard reads [`SqlRows::rows`]. Otherwise it reads only the affected row count.
    pub returns_rows: bool,
}

impl SqlStatement<'_> {
    /// Whether it has no parameters and no result. A script must be sent as text, not prepared,
    /// because it may contain several statements.
    #[must_use]
    pub fn is_script(&self) -> bool {
        self.parameters.is_empty() && !self.returns_rows
    }
}

/// The value of one placeholder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlParameter<'a> {
    /// `text` or `VARCHAR`.
    Text(&'a str),
    /// `bytea` or `BLOB`.
    Bytes(&'a [u8]),
    /// `bigint`.
    Integer(i64),
}

/// The result of a statement.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SqlRows {
    /// The rows, if the statement has `returns_rows`.
    pub rows: Vec<SqlRow>,
    /// The count that the server reports, if the statement has parameters and no `returns_rows`.
    pub affected_row_count: u64,
}

/// Every row that the guard selects has these three columns, in this order, and no `NULL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlRow {
    /// The first column, a binary string.
    pub name: Vec<u8>,
    /// The second column, a binary string.
    pub value: Vec<u8>,
    /// The third column, a 64-bit integer.
    pub number: i64,
}

impl From<Vec<SqlRow>> for SqlRows {
    fn from(rows: Vec<SqlRow>) -> Self {
        Self {
            rows,
            affected_row_count: 0,
        }
    }
}

/// The result of a statement that has affected this many rows.
impl From<u64> for SqlRows {
    fn from(affected_row_count: u64) -> Self {
        Self {
            rows: Vec::new(),
            affected_row_count,
        }
    }
}

impl SqlDialect {
    /// Maps a server's error code to a kind. `code` is PostgreSQL's SQLSTATE, MySQL's error number
    /// or SQLite's result code.
    ///
    /// ```
    /// use no_repeat_runtime::{SqlDialect, StoreErrorKind};
    ///
    /// assert_eq!(SqlDialect::Postgres.classify_error("42P01"), StoreErrorKind::Configuration);
    /// assert_eq!(SqlDialect::MySql.classify_error("1205"), StoreErrorKind::Locked);
    /// ```
    #[must_use]
    pub fn classify_error(self, code: &str) -> StoreErrorKind {
        use StoreErrorKind::{Configuration, Locked, TransactionAborted, Unavailable};
        match self {
            Self::Postgres => match (code, code.get(..2).unwrap_or_default()) {
                // Lock timeout, serialization failure, deadlock.
                ("55P03" | "40001" | "40P01", _) => Locked,
                // An earlier error, invalid data, a constraint, a lost savepoint, a trigger's exception.
                ("25P02", _) | (_, "22" | "23" | "3B" | "P0") => TransactionAborted,
                // No transaction, unsupported feature, login, unknown object, privilege.
                ("25P01", _) | (_, "0A" | "28" | "3D" | "3F" | "42") => Configuration,
                _ => Unavailable,
            },
            Self::MySql => match code.parse() {
                // Lock timeout, deadlock.
                Ok(1205 | 1213) => Locked,
                // Login, unknown object, syntax, privilege, unsupported feature, no savepoint.
                Ok(1044..=1046 | 1049 | 1054 | 1064 | 1142 | 1146 | 1235 | 1305) => Configuration,
                _ => Unavailable,
            },
            // The low byte of an extended result code is the primary code.
            Self::Sqlite => match code.parse().map(|code: u32| code & 0xff) {
                // `SQLITE_BUSY`, `SQLITE_LOCKED`.
                Ok(5 | 6) => Locked,
                // `SQLITE_CONSTRAINT`. 531 is the guard's commit hook, after a rollback of any cause.
                Ok(19) if code != "531" => TransactionAborted,
                // `SQLITE_ERROR`, `SQLITE_READONLY`, `SQLITE_CANTOPEN`.
                Ok(1 | 8 | 14) => Configuration,
                _ => Unavailable,
            },
        }
    }

    /// Wraps a library's error. `code` is `None` if the server did not send the error.
    pub(crate) fn wrap_error(
        self,
        code: Option<&str>,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> StoreError {
        let kind = code.map_or(StoreErrorKind::Unavailable, |it| self.classify_error(it));
        StoreError::new(kind, source).with_context(self.name())
    }

    /// An error of the guard's own that names the database.
    pub(crate) fn create_error(
        self,
        kind: StoreErrorKind,
        message: impl std::fmt::Display,
    ) -> StoreError {
        StoreError::from_message(kind, message).with_context(self.name())
    }

    /// Fails if `result`, from `Statements::finish`, shows that the claim's row is gone.
    pub(crate) fn require_finished_row(self, result: &SqlRows) -> Result<(), StoreError> {
        (result.affected_row_count > 0).ok_or_else(|| {
            let message = "the transaction had been rolled back, as after a deadlock";
            self.create_error(StoreErrorKind::Unavailable, message)
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Postgres => "PostgreSQL",
            Self::MySql => "MySQL",
            Self::Sqlite => "SQLite",
        }
    }
}
