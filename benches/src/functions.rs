//! A plain function beside rslock, called from tasks on a runtime with two threads.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use no_repeat_runtime::{NoRepeat, Refusal, Store, no_repeat_commit};
use no_repeat_tests::redis::Redis;
use redis::{Client, IntoConnectionInfo, io::tcp::TcpSettings};
use rslock::LockManager;

use crate::{load::slow_link, median, peers::lock_manager, print_table_header, server::TTL};

const ROUTES: [&str; 5] = [
    "`window`",
    "`replay`",
    "rslock, lock and unlock",
    "`in_flight`",
    "rslock with TCP_NODELAY",
];

struct Consumer {
    guard: NoRepeat,
    /// With Nagle's algorithm, which is its default, and without.
    rslock: [LockManager; 2],
}

impl Consumer {
    fn new(url: &str) -> Arc<Self> {
        let settings = TcpSettings::default().set_nodelay(true);
        let info = url
            .into_connection_info()
            .unwrap()
            .set_tcp_settings(settings);
        let no_delay = LockManager::from_clients(vec![Client::open(info).unwrap()]);
        Arc::new(Self {
            guard: NoRepeat::builder(Store::redis(url).unwrap()).build(),
            rslock: [lock_manager(url, false), no_delay],
        })
    }

    #[no_repeat_commit(guard = self.guard, group = "a", key = id, mode = in_flight, expire = 10)]
    async fn in_flight(&self, id: &str) -> Result<(), Refusal> {
        Ok(())
    }

    #[no_repeat_commit(guard = self.guard, group = "b", key = id, expire = 10)]
    async fn window(&self, id: &str) -> Result<(), Refusal> {
        Ok(())
    }

    #[no_repeat_commit(guard = self.guard, group = "c", key = id, mode = replay, expire = 10)]
    async fn replay(&self, id: &str) -> Result<usize, Refusal> {
        Ok(id.len())
    }

    /// Calls for a second, and returns how often.
    async fn work(self: Arc<Self>, route: usize) -> usize {
        let (end, mut calls) = (Instant::now() + Duration::from_secs(1), 0);
        while Instant::now() < end {
            let id = &format!("message-{:024x}", fastrand::u64(..));
            match route {
                0 => self.window(id).await.unwrap(),
                1 => assert_eq!(self.replay(id).await.unwrap(), id.len()),
                3 => self.in_flight(id).await.unwrap(),
                _ => {
                    let rslock = &self.rslock[usize::from(route == 4)];
                    rslock
                        .unlock(&rslock.lock(id.as_str(), TTL).await.unwrap())
                        .await;
                }
            }
            calls += 1;
        }
        calls
    }
}

async fn compare(title: &str, redis: &Redis, url: &str, tasks: &[usize], rounds: usize) {
    let consumer = Consumer::new(url);
    let ratios = ["`in_flight` to rslock", "and with TCP_NODELAY"];
    print_table_header(title, &[&["Tasks"], &ROUTES[..], &ratios].concat());
    for &tasks in tasks {
        let mut rates = ROUTES.map(|_| Vec::new());
        for route in (0..ROUTES.len()).cycle().take(rounds * ROUTES.len()) {
            redis.run::<()>("FLUSHALL").await;
            let workers = (0..tasks).map(|_| tokio::spawn(Arc::clone(&consumer).work(route)));
            let calls = join_all(workers).await.into_iter().map(Result::unwrap);
            rates[route].push(calls.sum::<usize>() as f64);
        }
        let ratio = |peer: usize| median(rates[3].iter().zip(&rates[peer]).map(|(a, b)| a / b));
        let ratios = format!("{:.2} | {:.2}", ratio(2), ratio(4));
        let rates = rates.map(|rates| median(rates).to_string()).join(" | ");
        println!("| {tasks} | {rates} | {ratios} |");
    }
}

pub async fn run(rounds: usize) {
    let redis = Redis::start().await;
    let relay = slow_link(redis.port);
    let measure = async {
        let title = "A plain function, calls a second:";
        compare(title, &redis, &redis.url(), &[1, 2, 8, 16, 64], rounds).await;
        let title = "The same, through a relay that delays to its next 1 ms tick, each way:";
        compare(title, &redis, &relay.url(), &[2, 16], rounds.min(3)).await;
    };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    thread::scope(|scope| {
        scope.spawn(|| {
            runtime
                .worker_threads(2)
                .enable_all()
                .build()
                .unwrap()
                .block_on(measure)
        });
    });
}
