//! One Redis process. `REDIS_SERVER` names the binary, which is `redis-server` by default.

use std::{env, fs, path::Path, process::Command};

use no_repeat_runtime::Store;
use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{
    process::{Process, free_port, program},
    wait_until,
};

/// A server on a loopback port, without persistence.
pub struct Redis {
    /// Its port.
    pub port: u16,
    /// Its process.
    pub process: Process,
    command: Command,
    data_directory: TempDir,
}

impl Redis {
    /// Starts a server with default settings.
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// Starts a server with these lines in its configuration, a sentinel if they are a sentinel's.
    pub async fn with(settings: &str) -> Self {
        let (port, data_directory) = (free_port(), TempDir::new().unwrap());
        let common = format!("port {port}\nbind 127.0.0.1\n");
        let name = env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let mut command = Command::new(program(&name));
        command
            .current_dir(&data_directory)
            .arg(data_directory.path().join("redis.conf"));
        let server_settings = if settings.starts_with("sentinel") {
            command.arg("--sentinel");
            ""
        } else {
            "save \"\"\nrepl-diskless-sync yes\nrepl-diskless-sync-delay 0\n"
        };
        fs::write(
            data_directory.path().join("redis.conf"),
            common + server_settings + settings,
        )
        .unwrap();
        Self {
            port,
            process: Process::spawn_listening(&mut command, port).await,
            command,
            data_directory,
        }
    }

    /// Kills it if it runs, and starts it again with no data.
    pub async fn restart(&mut self) {
        self.process.kill();
        let _ = fs::remove_file(self.data_directory.path().join("dump.rdb"));
        self.process = Process::spawn_listening(&mut self.command, self.port).await;
        let responds = async || self.try_run::<()>("PING").await.is_ok();
        wait_until("Redis responds", responds).await;
    }

    /// Its working directory.
    #[must_use]
    pub fn data_directory(&self) -> &Path {
        self.data_directory.path()
    }

    /// Its URL.
    #[must_use]
    pub fn url(&self) -> String {
        url(self.port)
    }

    /// A store on it.
    #[must_use]
    pub fn store(&self) -> Store {
        Store::redis(self.url()).unwrap()
    }

    /// Runs a command whose words are separated by spaces.
    pub async fn run<T: FromRedisValue>(&self, command: &str) -> T {
        let reply = self.try_run(command).await;
        reply.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// Like [`Self::run`], but returns the error.
    pub async fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let words: Vec<_> = command.split(' ').collect();
        self.query(redis::Cmd::new().arg(words)).await
    }

    /// Runs any command.
    pub async fn query<T: FromRedisValue>(&self, command: &redis::Cmd) -> RedisResult<T> {
        let config =
            redis::AsyncConnectionConfig::new().set_response_timeout(Some(crate::ms(5000)));
        let client = redis::Client::open(self.url())?;
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        command.query_async(&mut connection.await?).await
    }

    /// All its keys.
    pub async fn keys(&self) -> Vec<String> {
        self.run("KEYS *").await
    }

    /// Its one key.
    pub async fn get_only_key(&self) -> String {
        let [key] = self.keys().await.try_into().expect("exactly one key");
        key
    }

    /// The number after `name` in `INFO`, such as `used_memory:`. Zero if there is none.
    pub async fn read_statistic(&self, name: &str) -> u64 {
        let info: String = self.run("INFO everything").await;
        let rest = info.split_once(name).map_or("0", |(_, rest)| rest);
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next();
        digits.unwrap().parse().unwrap()
    }

    /// How often it has run `command`, in scripts too.
    pub async fn count_calls(&self, command: &str) -> u64 {
        self.read_statistic(&format!("cmdstat_{command}:calls="))
            .await
    }

    /// How many scripts it has run, by their source or by their hash.
    pub async fn count_scripts(&self) -> u64 {
        self.count_calls("eval").await + self.count_calls("evalsha").await
    }

    /// Whether it is a replica that has caught up with its primary.
    pub async fn is_following(&self) -> bool {
        let info = self.try_run::<String>("INFO replication").await;
        info.is_ok_and(|info| info.contains("master_link_status:up"))
    }
}

/// The URL of a Redis on a loopback port.
#[must_use]
pub fn url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}
