//! PgBouncer in front of a PostgreSQL server.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use tempfile::TempDir;

use super::{Postgres, is_root, postgres};
use crate::process::{Process, free_port, program};

/// A pooler in transaction mode, so a client's next transaction may use another server connection.
/// It must be version 1.21 or later, which can pool prepared statements.
pub struct PgBouncer {
    /// Its port.
    pub port: u16,
    /// Its process.
    pub process: Process,
    _data_directory: TempDir,
}

impl PgBouncer {
    /// Starts it. Every client reaches `server` as its superuser.
    pub async fn start(server: &Postgres) -> Self {
        let (port, data_directory) = (free_port(), TempDir::new().unwrap());
        // Taking server connections in turn exposes whatever relies on a session.
        let mut settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n\
             max_prepared_statements = 200\nmax_client_conn = 500\n\
             ignore_startup_parameters = extra_float_digits\n",
            server.port
        );
        if is_root(data_directory.path()) {
            settings += "user = nobody\n";
            fs::set_permissions(&data_directory, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let file = data_directory.path().join("pgbouncer.ini");
        fs::write(&file, settings).unwrap();
        let mut command = Command::new(program("pgbouncer"));
        Self {
            port,
            process: Process::spawn_listening(command.arg(file), port).await,
            _data_directory: data_directory,
        }
    }

    /// Its URL.
    #[must_use]
    pub fn url(&self) -> String {
        postgres::url(self.port)
    }

    /// Runs statements through it, like [`Postgres::run`].
    pub async fn run(&self, sql: &str) -> String {
        postgres::run(self.port, sql).await
    }
}
