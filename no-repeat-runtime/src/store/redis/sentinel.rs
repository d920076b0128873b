//! Tracks the primary of a Sentinel deployment.
//!
//! After a manual failover the old primary accepts writes for about 10 s more, and does not notify
//! its clients. So every sentinel is polled for the primary's address.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use once_cell::sync::OnceCell;
use redis::{
    ConnectionInfo, ErrorKind, RedisConnectionInfo, RedisError, RedisResult,
    aio::MultiplexedConnection,
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{connection::connect_to_server, dialer::Dialer, info::Address, url};
use crate::background;

/// The delay between two polls of one server.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The timeout of one poll, and the age up to which a report is current.
pub(super) const POLL_TIMEOUT: Duration = Duration::from_secs(2);
/// While most sentinels are unresponsive, their reports outrank a lagging one's up to this age.
const MAX_REPORT_AGE: Duration = Duration::from_secs(30);

type Fields = HashMap<String, String>;

/// Polls the sentinels of one primary.
pub(super) struct SentinelMonitor {
    sentinels: Vec<ConnectionInfo>,
    primary_name: String,
    view: Arc<watch::Sender<SentinelView>>,
    /// The highest `down-after-milliseconds` in `view`, or 0. Every claim reads it.
    down_after_ms: Arc<AtomicU64>,
    /// Started by the first connection, and aborted when this is dropped.
    pollers: OnceCell<JoinSet<()>>,
}

/// The sentinels' reports, and the primary that follows from them.
#[derive(Default)]
struct SentinelView {
    /// Each sentinel's latest report, by the sentinel's index.
    reports: HashMap<usize, SentinelReport>,
    primary: Option<Address>,
    failover_count: u64,
    last_error: Option<RedisError>,
}

/// The result of one poll of one sentinel.
struct SentinelReport {
    primary: Address,
    /// Each failover increments it. A lagging or partitioned sentinel reports an old epoch.
    config_epoch: u64,
    polled_at: Instant,
    /// When the primary last replied to this sentinel.
    last_ping_reply_at: Option<Instant>,
    is_failing_over: bool,
    has_replicas: bool,
    /// How many replicas have their link to the primary up.
    linked_replica_count: usize,
    down_after_ms: u64,
}

impl SentinelMonitor {
    /// Starts no task until [`Self::connect`] is called.
    pub fn new(sentinels: Vec<ConnectionInfo>, primary_name: String) -> Self {
        let (view, down_after_ms, pollers) = Default::default();
        Self {
            sentinels,
            primary_name,
            view,
            down_after_ms,
            pollers,
        }
    }

    /// How often the primary has changed.
    pub fn failover_count(&self) -> u64 {
        self.view.borrow().failover_count
    }

    /// How long the primary must be unreachable before every sentinel considers it down.
    pub fn failure_detection_time(&self) -> Option<Duration> {
        let milliseconds = self.down_after_ms.load(Relaxed);
        (milliseconds > 0).then(|| Duration::from_millis(milliseconds))
    }

    fn primary(&self) -> Option<Address> {
        self.view.borrow().primary.clone()
    }

    /// Connects to the primary.
    pub async fn connect(&self, dialer: &Arc<Dialer>) -> RedisResult<MultiplexedConnection> {
        let runtime = background::get_handle()?;
        self.pollers.get_or_init(|| {
            let mut pollers = JoinSet::new();
            for index in 0..self.sentinels.len() {
                pollers.spawn_on(self.poll_sentinel(index, Arc::clone(dialer)), &runtime);
            }
            pollers
        });
        let has_result = |view: &SentinelView| view.primary.is_some() || view.last_error.is_some();
        let _ = self.view.subscribe().wait_for(has_result).await;
        let Some(primary) = self.primary() else {
            let error = self.view.borrow().last_error.clone();
            return Err(error.unwrap_or_else(create_no_primary_error));
        };
        dialer
            .connect_to_announced(&self.sentinels[0], primary)
            .await
    }

    /// Returns the task that polls one sentinel, so that an unresponsive one delays no other.
    fn poll_sentinel(&self, index: usize, dialer: Arc<Dialer>) -> impl Future<Output = ()> + use<> {
        let (sentinel, sentinel_count) = (self.sentinels[index].clone(), self.sentinels.len());
        let (name, view) = (self.primary_name.clone(), Arc::clone(&self.view));
        let down_after_ms = Arc::clone(&self.down_after_ms);
        async move {
            let mut idle_connection = None;
            loop {
                // A connection is reused only after a complete poll.
                let poll = timeout(POLL_TIMEOUT, async {
                    let mut connection = match idle_connection.take() {
                        Some(connection) => connection,
                        None => connect_to_sentinel(&sentinel, &dialer).await?,
                    };
                    let report = query_report(&mut connection, &name).await?;
                    idle_connection = Some(connection);
                    Ok(report)
                });
                let result = poll
                    .await
                    .unwrap_or_else(|_| Err(create_no_primary_error()));
                view.send_modify(|view| {
                    match result {
                        Ok(report) => drop(view.reports.insert(index, report)),
                        Err(error) => view.last_error = Some(error),
                    }
                    let times = view.reports.values().map(|report| report.down_after_ms);
                    down_after_ms.store(times.max().unwrap_or_default(), Relaxed);
                    view.select_primary(sentinel_count, Instant::now());
                });
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// The highest number of linked replicas that a sentinel reports for the primary.
    pub fn count_linked_replicas(&self) -> usize {
        let view = self.view.borrow();
        let counts = view
            .primary_reports()
            .map(|report| report.linked_replica_count);
        counts.max().unwrap_or_default()
    }

    /// Whether no sentinel is failing the primary over, and half of them reached it after `since`.
    pub fn verify_primary(&self, since: Instant) -> bool {
        let view = self.view.borrow();
        let reports = || view.primary_reports();
        let is_failing_over = reports()
            .any(|report| report.is_failing_over && report.polled_at.elapsed() < POLL_TIMEOUT);
        let witnesses = reports().filter(|report| report.last_ping_reply_at >= Some(since));
        !is_failing_over
            && (witnesses.count() * 2 >= self.sentinels.len()
                || !reports().any(|report| report.has_replicas))
    }
}

/// The primary's address, or the sentinels' addresses while it is unknown.
impl fmt::Display for SentinelMonitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.primary() {
            Some(address) => address.fmt(f),
            None => f.write_str(&url::format_addresses(&self.sentinels)),
        }
    }
}

impl SentinelView {
    /// The reports that name the current primary.
    fn primary_reports(&self) -> impl Iterator<Item = &SentinelReport> {
        let reports = self.reports.values();
        reports.filter(|report| Some(&report.primary) == self.primary.as_ref())
    }

    /// Selects the primary with the highest epoch. If most sentinels respond, only current reports
    /// count, because `SENTINEL REMOVE` and `SENTINEL MONITOR` reset the epoch.
    fn select_primary(&mut self, sentinel_count: usize, now: Instant) {
        let filter_by_age =
            |age| (self.reports.values()).filter(move |report| now <= report.polled_at + age);
        let reports = match filter_by_age(POLL_TIMEOUT).count() * 2 > sentinel_count {
            true => filter_by_age(POLL_TIMEOUT),
            false => filter_by_age(MAX_REPORT_AGE),
        };
        let selected = reports.clone().max_by_key(|report| {
            let votes = reports
                .clone()
                .filter(|other| other.primary == report.primary);
            let is_current = Some(&report.primary) == self.primary.as_ref();
            (report.config_epoch, votes.count(), is_current)
        });
        if let Some(SentinelReport { primary, .. }) = selected {
            let previous = self.primary.replace(primary.clone());
            self.failover_count += u64::from(previous.is_some_and(|previous| previous != *primary));
        }
    }
}

/// Reads one sentinel's state of the primary `name`.
async fn query_report(
    connection: &mut MultiplexedConnection,
    name: &str,
) -> RedisResult<SentinelReport> {
    // `MASTER` describes the old primary until the failover's last step. The other command returns
    // the new one from its promotion on.
    let (mut commands, polled_at) = (redis::pipe(), Instant::now());
    for subcommand in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
        commands.cmd("SENTINEL").arg((subcommand, name));
    }
    let (fields, (host, port)): (Fields, (String, u16)) = commands.query_async(connection).await?;
    let command = redis::cmd("SENTINEL").arg(("REPLICAS", name)).take();
    let replicas: Vec<Fields> = command.query_async(connection).await.unwrap_or_default();
    let expected_fields = [
        ("flags", "slave"),
        ("master-link-status", "ok"),
        ("master-port", &port.to_string()),
    ];
    let linked_replicas = replicas.iter().filter(|replica| {
        (expected_fields.iter())
            .all(|(name, expected)| replica.get(*name).is_some_and(|value| value == expected))
    });

    let get_text = |name| fields.get(name).map_or("", String::as_str);
    let get_number = |name| get_text(name).parse::<u64>().unwrap_or_default();
    let has_promoted = (get_text("ip"), get_number("port")) != (&host, port.into());
    let (ping_age_ms, linked_replica_count) = match has_promoted {
        true => (0, 0),
        false => (get_number("last-ok-ping-reply"), linked_replicas.count()),
    };
    Ok(SentinelReport {
        primary: Address { host, port },
        config_epoch: get_number("config-epoch"),
        polled_at,
        last_ping_reply_at: polled_at.checked_sub(Duration::from_millis(ping_age_ms)),
        is_failing_over: !has_promoted && get_text("flags").contains("failover_in_progress"),
        has_replicas: get_number("num-slaves") > 0,
        linked_replica_count,
        down_after_ms: get_number("down-after-milliseconds"),
    })
}

/// Omits the URL's database, and the credentials too if the sentinel rejects them.
async fn connect_to_sentinel(
    sentinel: &ConnectionInfo,
    dialer: &Dialer,
) -> RedisResult<MultiplexedConnection> {
    let with_settings = |settings| sentinel.clone().set_redis_settings(settings);
    let settings = sentinel.redis_settings().clone().set_db(0);
    match dialer.connect(with_settings(settings)).await {
        Err(error) if !error.is_io_error() => {
            connect_to_server(with_settings(RedisConnectionInfo::default())).await
        }
        result => result,
    }
}

fn create_no_primary_error() -> RedisError {
    (ErrorKind::Io, "no sentinel has reported a primary").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lower_epoch_is_accepted_once_most_sentinels_report_it() {
        let (mut view, start) = (SentinelView::default(), Instant::now());
        for (sentinel_index, port, config_epoch, seconds, expected_port) in [
            (0, 1, 4, 0, 1),
            (1, 2, 5, 1, 2),
            // One sentinel lags while the others are unresponsive.
            (0, 1, 4, 9, 2),
            // Two sentinels were reconfigured to monitor another server.
            (0, 3, 0, 10, 2),
            (2, 3, 0, 10, 3),
        ] {
            let polled_at = start + Duration::from_secs(seconds);
            let report = SentinelReport {
                primary: ("host", port).into(),
                config_epoch,
                polled_at,
                last_ping_reply_at: None,
                is_failing_over: false,
                has_replicas: true,
                linked_replica_count: 0,
                down_after_ms: 0,
            };
            view.reports.insert(sentinel_index, report);
            view.select_primary(3, polled_at);
            assert_eq!(view.primary, Some(("host", expected_port).into()));
        }
        assert_eq!(view.failover_count, 2);
    }
}
