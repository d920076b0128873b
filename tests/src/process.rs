//! A child process that a test owns.

use std::{
    env,
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    thread,
};

use tempfile::NamedTempFile;
use tokio::net::TcpStream;

use crate::wait_until;

/// Killed when dropped. Its output is printed if the test is failing.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || File::options().append(true).open(log.path()).unwrap();
        let command = command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output());
        let child = command.spawn().unwrap_or_else(|error| {
            panic!(
                "cannot start {:?} ({error}): run tests/run, which installs it",
                command.get_program()
            )
        });
        Self { child, log }
    }

    /// Starts `command`, and waits until it listens on `port`.
    pub async fn spawn_listening(command: &mut Command, port: u16) -> Self {
        let mut process = Self::spawn(command);
        wait_until("the process listens", async || {
            assert_eq!(
                process.child.try_wait().unwrap(),
                None,
                "the process has exited"
            );
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        process
    }

    /// Starts `command`, and waits until it has printed `text`.
    pub async fn spawn_until_output(command: &mut Command, text: &str) -> Self {
        let mut process = Self::spawn(command);
        wait_until("the process is ready", async || {
            assert!(process.is_running(), "the process has exited");
            process.output().contains(text)
        })
        .await;
        process
    }

    /// Runs `command`, asserts that it exits successfully, and returns its output.
    pub async fn complete(command: &mut Command) -> String {
        let mut process = Self::spawn(command);
        assert!(
            process.wait_for_exit().await.success(),
            "{command:?} has failed"
        );
        process.output()
    }

    /// Whether it has not exited.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Its process id.
    #[must_use]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Sends it `SIGKILL`, and waits for it.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends `SIGKILL` to it and its child processes, as a crash of their machine would.
    pub fn kill_with_children(&mut self) {
        if !self.is_running() {
            return;
        }
        // Once stopped, it starts no more children, and the ids of those that exit are not reused.
        self.signal("STOP");
        let children = Command::new("pgrep")
            .args(["-P", &self.id().to_string()])
            .output();
        let children = String::from_utf8(children.unwrap().stdout).unwrap();
        let kill = format!("kill -KILL {} {}", children.replace('\n', " "), self.id());
        Command::new("sh").args(["-c", &kill]).status().unwrap();
        self.kill();
    }

    /// Sends it `signal`, and blocks until it has exited.
    pub fn stop(&mut self, signal: &str) {
        if self.is_running() {
            self.signal(signal);
            self.signal("CONT");
            let _ = self.child.wait();
        }
    }

    /// Waits until it exits.
    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the process exits", async || {
            self.child.try_wait().unwrap().is_some()
        })
        .await;
        self.child.wait().unwrap()
    }

    /// Its standard output and standard error so far.
    #[must_use]
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            let tail = &lines[lines.len().saturating_sub(15)..];
            eprintln!("--- process {} ---\n{}", self.id(), tail.join("\n"));
        }
    }
}

/// Searches for the program `name` in `target/tools`, on the `PATH`, and in Debian's server
/// directories. Returns `name` if it is not found.
#[must_use]
pub fn program(name: &str) -> PathBuf {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools/bin");
    let path = env::var_os("PATH").unwrap_or_default();
    let postgres_versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let postgres = postgres_versions.flatten().map(|version| version.path());
    let directories = [tools].into_iter().chain(env::split_paths(&path));
    directories
        .chain(["/usr/sbin".into()])
        .chain(postgres.max().map(|version| version.join("bin")))
        .map(|directory| directory.join(name))
        .find(|file| file.is_file())
        .unwrap_or_else(|| name.into())
}

/// A free port, with the one 10,000 above it free for a Cluster bus. Both lie below the ports of
/// outgoing connections, so that a server can restart on its own.
#[must_use]
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(..10_000)));
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    loop {
        let port = 11_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 10_000;
        if is_free(port) && is_free(port + 10_000) {
            return port;
        }
    }
}

/// The resident set size of the process `id`, in KiB.
#[must_use]
pub fn resident_kib(id: u32) -> u64 {
    let ps = Command::new("ps")
        .args(["-o", "rss=", "-p", &id.to_string()])
        .output();
    String::from_utf8(ps.unwrap().stdout)
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}
