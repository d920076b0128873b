//! Loads the server's routes with wrk, in interleaved rounds, and measures the CPU that they take.

use std::{env, fs, process::Command, time::Duration};

use no_repeat_tests::{
    client::get,
    process::{Process, free_port},
    redis::Redis,
    relay::{Link, Relay},
};

use crate::{median, print_table_header};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/load.lua");

pub struct Plan {
    pub rounds: usize,
    pub only: Vec<String>,
}

impl Plan {
    /// Whether `--only` selects `route`.
    pub fn includes(&self, route: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|word| route.contains(word))
    }
}

/// The server, and the Redis processes that it uses.
pub struct Target<'a> {
    pub server: Process,
    pub port: u16,
    nodes: &'a [Redis],
}

/// How wrk loads it.
#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    /// How many keys it repeats. `None` for a new key in each request.
    pub repeats: Option<u32>,
}

/// One route's figures. Times are microseconds.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub rate: f64,
    pub p50: f64,
    pub p99: f64,
    pub reads: f64,
    pub app_cpu: f64,
    pub redis_cpu: f64,
}

impl Figures {
    pub fn guard_cpu(&self) -> f64 {
        self.app_cpu + self.redis_cpu
    }
}

impl<'a> Target<'a> {
    pub async fn start(topology: &str, urls: &[String], nodes: &'a [Redis]) -> Self {
        Self::start_with(
            Command::new(env::current_exe().unwrap()),
            topology,
            urls,
            nodes,
        )
        .await
    }

    /// `command` runs this program.
    pub async fn start_with(
        mut command: Command,
        topology: &str,
        urls: &[String],
        nodes: &'a [Redis],
    ) -> Self {
        let port = free_port();
        command
            .args(["--serve", &port.to_string(), topology])
            .args(urls);
        let server = Process::spawn_listening(&mut command, port).await;
        Self {
            server,
            port,
            nodes,
        }
    }

    /// Prints and returns each route's medians. Its CPU is net of `bare`'s in the same round.
    pub async fn compare(
        &self,
        title: &str,
        plan: &Plan,
        load: Load,
        routes: &[&'static str],
    ) -> Vec<(&'static str, Figures)> {
        let routes: Vec<_> = ["bare"]
            .into_iter()
            .chain(routes.iter().copied().filter(|route| plan.includes(route)))
            .collect();
        let mut samples = vec![Vec::new(); routes.len()];
        for _ in 0..plan.rounds {
            // A route's figures depend a little on which ran before it.
            let mut order: Vec<_> = (0..routes.len()).collect();
            fastrand::shuffle(&mut order);
            let mut round = vec![Figures::default(); routes.len()];
            for index in order {
                round[index] = self.sample(routes[index], load).await;
            }
            for (samples, sample) in samples.iter_mut().zip(&round) {
                let app_cpu = sample.app_cpu - round[0].app_cpu;
                samples.push(Figures { app_cpu, ..*sample });
            }
        }
        print_table_header(
            title,
            &[
                "Route",
                "req/s",
                "Ours to this",
                "p50 µs",
                "p99 µs",
                "Redis reads",
                "Guard CPU µs",
                "of which Redis",
            ],
        );
        let ratio = |route: &str, theirs: &[Figures]| {
            let ours = format!("{}/no-repeat", route.split_once('/')?.0);
            let ours = &samples[routes.iter().position(|route| *route == ours)?];
            // The machine's speed drifts, so each round is compared within itself.
            let ratios = ours.iter().zip(theirs).map(|(a, b)| a.rate / b.rate);
            Some(format!("{:.2}", median(ratios)))
        };
        let medians = routes.iter().zip(&samples).map(|(&route, samples)| {
            let ratio = ratio(route, samples).unwrap_or_default();
            let of = |figure: fn(&Figures) -> f64| median(samples.iter().map(figure));
            let (guard_cpu, redis_cpu) = (of(Figures::guard_cpu), of(|sample| sample.redis_cpu));
            let (rate, p50, p99, reads) = (of(|s| s.rate), of(|s| s.p50), of(|s| s.p99), of(|s| s.reads));
            println!("| {route} | {rate:.0} | {ratio} | {p50:.0} | {p99:.0} | {reads:.2} | {guard_cpu:.1} | {redis_cpu:.1} |");
            let app_cpu = guard_cpu - redis_cpu;
            (route, Figures { rate, p50, p99, reads, app_cpu, redis_cpu })
        });
        medians.collect()
    }

    async fn sample(&self, route: &str, load: Load) -> Figures {
        for node in self.nodes {
            let _ = node.try_run::<()>("FLUSHALL").await;
        }
        // One peer keeps its responses in a session, which has to exist.
        let session = get(self.port, "/session").send().await;
        let cookie = session
            .header("set-cookie")
            .and_then(|line| line.split(';').next());
        let (run, has_many_connections) = (fastrand::u32(..), load.connections > 1000);
        let wrk = || {
            Command::new("wrk")
                .args(["-t1", "--timeout=30s", "-s", SCRIPT])
                .arg(if has_many_connections { "-d4s" } else { "-d1s" })
                .arg(format!("-c{}", load.connections))
                .arg(format!("http://127.0.0.1:{}/{route}", self.port))
                .arg(load.repeats.unwrap_or(u32::MAX).to_string())
                .arg(format!("{run:08x}"))
                .arg(cookie.unwrap_or("session=none"))
                .output()
                .expect("wrk is installed")
        };
        // Many keys have to be there before they can be repeated.
        if load.repeats > Some(1) {
            wrk();
        }
        let before = self.counters().await;
        let output = wrk();
        let after = self.counters().await;

        let output = String::from_utf8(output.stdout).unwrap();
        let numbers: Vec<f64> = output
            .lines()
            .last()
            .unwrap()
            .split(' ')
            .map(|n| n.parse().unwrap())
            .collect();
        let [requests, duration, p50, p99, refused, failed] = numbers.try_into().unwrap();
        assert!(
            failed == 0.0 && (refused == 0.0 || load.repeats.is_some()),
            "void run of {route}: {output}"
        );
        let [app_cpu, redis_cpu, reads] =
            [0, 1, 2].map(|index| (after[index] - before[index]) / requests);
        let rate = requests / duration * 1e6;
        Figures {
            rate,
            p50,
            p99,
            reads,
            app_cpu,
            redis_cpu,
        }
    }

    /// The app's and Redis's CPU time, and how often Redis has read from a socket.
    async fn counters(&self) -> [f64; 3] {
        let mut counters = [cpu_micros(&self.server), 0.0, 0.0];
        for node in self.nodes {
            counters[1] += cpu_micros(&node.process);
            counters[2] += node.read_statistic("total_reads_processed:").await as f64;
        }
        counters
    }
}

/// A relay to `port` that delays to its next 1 ms tick, each way.
pub fn slow_link(port: u16) -> Relay {
    let relay = Relay::start(port);
    relay.set(Link::Slow(Duration::from_micros(1)));
    relay
}

fn cpu_micros(process: &Process) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    stats
        .map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e3)
        .sum()
}
