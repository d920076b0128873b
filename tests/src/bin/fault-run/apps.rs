//! The three app processes of a run, and their logs.

use std::{env, fmt, io, process::Command, time::Duration};

use no_repeat_tests::{
    process::{Process, free_port},
    sleep,
};
use tracing_subscriber::fmt::format::Writer;

use crate::fault::now_micros;

pub const APP_COUNT: usize = 3;

/// One event from an app's log.
pub struct LogLine {
    pub time: u64,
    pub app: usize,
    pub text: String,
}

struct App {
    port: u16,
    command: Command,
    process: Process,
    /// The output of its processes that were killed.
    earlier_output: String,
}

/// The app processes, by index.
pub struct Apps(Vec<App>);

impl Apps {
    /// Starts this program once for each app, as `subcommand`, a port, and the app's `arguments`.
    pub async fn start(subcommand: &str, arguments: impl Fn(usize) -> Vec<String>) -> Self {
        let mut apps = Vec::new();
        for app in 0..APP_COUNT {
            let (port, mut command) = (free_port(), Command::new(env::current_exe().unwrap()));
            command.args([subcommand, &port.to_string()]);
            command.args(arguments(app));
            apps.push(App {
                port,
                process: Process::spawn_listening(&mut command, port).await,
                command,
                earlier_output: String::new(),
            });
        }
        Self(apps)
    }

    pub fn ports(&self) -> [u16; APP_COUNT] {
        std::array::from_fn(|app| self.0[app].port)
    }

    pub async fn kill_and_restart(&mut self, app: usize) {
        let app = &mut self.0[app];
        assert!(app.process.is_running(), "an app exited unexpectedly");
        app.process.kill();
        app.earlier_output += &app.process.output();
        app.process = Process::spawn_listening(&mut app.command, app.port).await;
    }

    pub async fn pause(&self, app: usize, duration: Duration) {
        pause_process(&self.0[app].process, duration).await;
    }

    /// Kills the processes, and returns the guards' log lines. Panics if an app has panicked.
    pub fn into_log(mut self) -> Vec<LogLine> {
        let mut log = Vec::new();
        for (index, app) in self.0.iter_mut().enumerate() {
            assert!(app.process.is_running(), "an app exited unexpectedly");
            let output = app.earlier_output.clone() + &app.process.output();
            if let Some(offset) = output.find("panicked") {
                let lines: Vec<_> = output[offset..].lines().take(20).collect();
                panic!("an app has {}", lines.join("\n"));
            }
            // A history has few lines, so client libraries' warnings are omitted.
            let lines = output.lines().filter(|line| line.contains(" no_repeat: "));
            log.extend(lines.filter_map(|line| {
                let (time, text) = line.split_once(' ')?;
                Some(LogLine {
                    time: time.parse().ok()?,
                    app: index,
                    text: text.trim().into(),
                })
            }));
        }
        log
    }
}

/// Sends `SIGSTOP`, and `SIGCONT` after `duration`.
pub async fn pause_process(process: &Process, duration: Duration) {
    process.signal("STOP");
    sleep(duration).await;
    process.signal("CONT");
}

/// In an app process: logs warnings and errors, with timestamps in microseconds.
pub fn log_to_standard_error() {
    let timer: fn(&mut Writer<'_>) -> fmt::Result = |line| write!(line, "{}", now_micros());
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    let subscriber = subscriber.with_timer(timer).with_ansi(false);
    subscriber.with_writer(io::stderr).init();
}
