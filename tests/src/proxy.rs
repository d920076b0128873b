//! A proxy that shards keys over several Redis servers.

use std::{fs, process::Command};

use futures_util::future::join_all;
use no_repeat_runtime::Store;
use tempfile::TempDir;

use crate::{
    process::{Process, free_port, program},
    redis::{self, Redis},
};

/// twemproxy in front of two shards.
pub struct Twemproxy {
    /// Its port.
    pub port: u16,
    /// Its process.
    pub process: Process,
    /// The shards.
    pub nodes: Vec<Redis>,
    _data_directory: TempDir,
}

impl Twemproxy {
    /// Starts the shards and the proxy.
    pub async fn start() -> Self {
        let nodes = join_all([Redis::start(), Redis::start()]).await;
        let (port, data_directory) = (free_port(), TempDir::new().unwrap());
        let mut settings = format!(
            "shards:\n  listen: 127.0.0.1:{port}\n  redis: true\n  \
             hash: murmur\n  distribution: modula\n  servers:\n"
        );
        for node in &nodes {
            settings += &format!("    - 127.0.0.1:{}:1\n", node.port);
        }
        let file = data_directory.path().join("nutcracker.yml");
        fs::write(&file, settings).unwrap();
        let mut command = Command::new(program("nutcracker"));
        command
            .args(["--output", "/dev/stderr", "--conf-file"])
            .arg(file);
        // Its statistics would otherwise use one fixed port, on every interface.
        command.args(["--stats-addr", "127.0.0.1", "--stats-port"]);
        command.arg(free_port().to_string());
        Self {
            port,
            process: Process::spawn_listening(&mut command, port).await,
            nodes,
            _data_directory: data_directory,
        }
    }

    /// Its URL.
    #[must_use]
    pub fn url(&self) -> String {
        redis::url(self.port)
    }

    /// A store on it.
    #[must_use]
    pub fn store(&self) -> Store {
        Store::redis(self.url()).unwrap()
    }
}
