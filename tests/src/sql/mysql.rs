//! One MariaDB or MySQL server.

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;

use super::{find_override, is_root};
use crate::process::{Process, free_port, program};

const READY: &str = "ready for connections";

/// A server on a loopback port, with an empty database `test`. `root` needs no password.
pub struct MySql {
    /// Its port.
    pub port: u16,
    /// Its process.
    pub process: Process,
    command: Command,
    _data_directory: TempDir,
}

impl MySql {
    /// Starts a server with default settings.
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// Starts a server with these lines in the `[mysqld]` section of its configuration.
    pub async fn with(settings: &str) -> Self {
        let (port, data_directory) = (free_port(), TempDir::new().unwrap());
        let path = data_directory.path().display();
        let mysqld = find_override("MYSQL_BIN", "mysqld");
        let server_settings = match mysqld {
            Some(_) => {
                "mysqlx = OFF\nskip_log_bin\nperformance_schema = OFF\ninnodb_redo_log_capacity = 64M"
            }
            None => "debug_no_sync\ninnodb_log_file_size = 16M",
        };
        // Servers that start at once would delete each other's files in a shared `tmpdir`.
        let mut common = format!(
            "[mysqld]\nport = {port}\nbind_address = 127.0.0.1\n\
             datadir = {path}/data\ntmpdir = {path}\nsocket = {path}/socket\n\
             character_set_server = utf8mb4\ninnodb_buffer_pool_size = 64M\n\
             innodb_flush_method = nosync\ninnodb_flush_log_at_trx_commit = 2\n\
             innodb_use_native_aio = 0\n{server_settings}\n"
        );
        if is_root(data_directory.path()) {
            common += "user = root\n";
        }
        let file = data_directory.path().join("my.cnf");
        let build_command = |program: &Path| {
            let mut command = Command::new(program);
            command.arg(format!("--defaults-file={}", file.display()));
            command
        };
        // The test's settings come later, since some, such as `read_only`, would stop the set-up.
        fs::write(&file, &common).unwrap();
        let init_file = data_directory.path().join("init.sql");
        let mut install = match &mysqld {
            Some(mysqld) => {
                let sql = "CREATE DATABASE test;\nCREATE USER root@'127.0.0.1';\n\
                           GRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;\n";
                fs::write(&init_file, sql).unwrap();
                let mut install = build_command(mysqld);
                install
                    .args(["--initialize-insecure", "--init-file"])
                    .arg(&init_file);
                install
            }
            None => {
                let mut install = build_command(&program("mariadb-install-db"));
                install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
                install
            }
        };
        Process::complete(&mut install).await;
        fs::create_dir_all(data_directory.path().join("data/test")).unwrap();
        fs::write(&file, format!("{common}skip_name_resolve\n{settings}\n")).unwrap();
        let mut command = build_command(&mysqld.unwrap_or_else(|| program("mariadbd")));
        Self {
            port,
            process: Process::spawn_until_output(&mut command, READY).await,
            command,
            _data_directory: data_directory,
        }
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills it if it runs, and starts it again with all that was committed.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = Process::spawn_until_output(&mut self.command, READY).await;
    }

    /// The URL of `root` on `test`.
    #[must_use]
    pub fn url(&self) -> String {
        self.url_at(self.port)
    }

    /// The same through another loopback port, such as a relay's.
    #[must_use]
    pub fn url_at(&self, port: u16) -> String {
        format!("mysql://root@127.0.0.1:{port}/test?ssl-mode=disabled")
    }

    /// Runs statements as `root`. Returns a line for each row, with tabs between columns.
    pub async fn run(&self, sql: &str) -> String {
        let mut client = Command::new(program("mariadb"));
        let options = "--no-defaults --host=127.0.0.1 --user=root --skip-ssl --batch -N test";
        client.args(options.split(' '));
        client.args(["--port", &self.port.to_string(), "--execute", sql]);
        Process::complete(&mut client).await.trim_end().into()
    }
}
