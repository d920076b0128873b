//! The order service, as a process.

mod api;
mod browser;
mod databases;
mod form;
mod operations;
mod timeline;
mod transactions;
mod visit;

use std::{path::Path, process::Command};

use no_repeat_tests::{
    client::{Request, get, post},
    process::{Process, free_port},
};
use serde_json::Value;
use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};

const TEA: &str = r#"{"sku": "tea", "quantity": 1}"#;

fn command(data_directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_order-service"));
    command.current_dir(data_directory).env_remove("REDIS_URL");
    command
}

/// The test's own connection to the SQLite file of a service in `data_directory`.
async fn sqlite(data_directory: impl AsRef<Path>) -> SqliteConnection {
    let file = SqliteConnectOptions::new().filename(data_directory.as_ref().join("orders.db"));
    SqliteConnection::connect_with(&file.create_if_missing(true))
        .await
        .unwrap()
}

struct Service {
    port: u16,
    process: Process,
    command: Command,
}

impl Service {
    /// Starts an instance whose database is in `data_directory`.
    async fn start(data_directory: impl AsRef<Path>, redis_url: Option<String>) -> Self {
        let mut command = command(data_directory.as_ref());
        command.envs(redis_url.map(|url| ("REDIS_URL", url)));
        Self::run(command).await
    }

    async fn on_postgres(url: &str) -> Self {
        let mut command = command(&std::env::temp_dir());
        command.args(["--database", url]);
        Self::run(command).await
    }

    async fn run(mut command: Command) -> Self {
        let port = free_port();
        command.args(["--bind", &format!("127.0.0.1:{port}")]);
        let process = Process::spawn_listening(&mut command, port).await;
        Self {
            port,
            process,
            command,
        }
    }

    /// Kills it, if it still runs, and starts it again as it was.
    async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn_listening(&mut self.command, self.port).await;
    }

    /// Whether the guard has counted this outcome for this handler, this often.
    async fn has_counted(&self, handler: &str, outcome: &str, times: u32) -> bool {
        let (handler, end) = (
            format!("{handler}\","),
            format!("outcome=\"{outcome}\"}} {times}"),
        );
        let metrics = get(self.port, "/metrics").send().await;
        let mut lines = metrics.text().lines();
        lines.any(|line| line.contains(&format!("::{handler}")) && line.ends_with(&end))
    }

    async fn guest(&self) -> String {
        let guest = post(self.port, "/guests").send().await.json();
        guest["token"].as_str().unwrap().into()
    }

    fn post(&self, target: &str, token: &str) -> Request {
        post(self.port, target).header("authorization", format!("Bearer {token}"))
    }

    async fn orders(&self, token: &str) -> Vec<Value> {
        let request = get(self.port, "/orders").header("authorization", format!("bearer {token}"));
        request.send().await.json().as_array().unwrap().clone()
    }
}
