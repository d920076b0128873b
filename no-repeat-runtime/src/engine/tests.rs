//! Renewal, retries and waiting, on a scripted store with paused time.

use std::{future::pending, panic::Location, pin::pin, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::{
    key_request::KeyRequest,
    lease::MAX_QUEUED_RECORD_BYTES,
    lock::Lock,
    policy::{Mode, OnFailure, Policy, ResolvedPolicy, Target},
    record,
    settings::Settings,
    store::{Action, MAX_SMALL_VALUE, scripted::ScriptedStore},
};

static WINDOW: ResolvedPolicy = Policy::window().resolve("window", Target::Handler, false);
static IN_FLIGHT: ResolvedPolicy = ResolvedPolicy::LOCK;
static REPLAY: ResolvedPolicy =
    Policy::replay()
        .on_failure(OnFailure::Release)
        .resolve("replay", Target::Handler, false);

fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

fn is_renewal(action: &Action) -> bool {
    matches!(action, Action::Renew(..))
}

fn is_large(action: &Action) -> bool {
    matches!(action, Action::Record(value, _) if value.len() > MAX_SMALL_VALUE)
}

/// One instance of an app.
struct Instance(Engine);

impl Instance {
    fn on(store: &Arc<ScriptedStore>) -> Self {
        Self::with_settings(store, Settings::default())
    }

    fn with_settings(store: &Arc<ScriptedStore>, settings: Settings) -> Self {
        let stores = StoreConfig {
            store: store.to_store(),
            previous_store: None,
            #[cfg(feature = "_sql")]
            database: None,
        };
        Self(Engine::new(stores, settings, Location::caller()))
    }

    /// Returns `ran`, `replayed` or a refusal's code. The handler's value has `size` bytes.
    async fn call(
        &self,
        request: KeyRequest,
        size: usize,
        work: impl Future<Output = ()>,
    ) -> &'static str {
        let call = Call::new(
            request.policy,
            KeyResolution::Guarded(request),
            Default::default(),
            None,
        );
        let active = match self.0.admit(&call).await {
            Ok(Admission::Run(active)) => active,
            Ok(Admission::Replay(_)) => return "replayed",
            Err(refusal) => return refusal.code(),
        };
        active.run(pin!(work)).await.unwrap();
        let record = Some(record::encode_value(None, &vec![0; size]));
        active
            .finalize(Outcome {
                record,
                ..Outcome::default()
            })
            .await
            .unwrap();
        "ran"
    }

    async fn call_quickly(&self, request: KeyRequest) -> &'static str {
        self.call(request, 0, async {}).await
    }
}

fn create_request(
    key: impl ToString,
    policy: &'static ResolvedPolicy,
    expire: f64,
    wait: f64,
) -> KeyRequest {
    let mut request = KeyRequest::new(
        key.to_string().into(),
        policy,
        seconds(expire),
        seconds(wait),
    );
    request.fingerprint = (policy.mode == Mode::Replay).then_some(record::NOT_COMPARED);
    request
}

#[tokio::test(start_paused = true)]
async fn key_is_renewed_each_third_of_its_ttl_and_sooner_after_a_failure() {
    let store = ScriptedStore::new();
    let work = async {
        sleep(seconds(2.5)).await;
        store.fail_actions(is_renewal);
        sleep(seconds(0.65)).await;
        store.fail_actions(|_| false);
        sleep(seconds(1.5)).await;
    };
    Instance::on(&store)
        .call(create_request("k", &IN_FLIGHT, 3.0, 0.0), 0, work)
        .await;
    sleep(seconds(10.0)).await;
    assert_eq!(
        store.get_call_times(is_renewal),
        [1000, 2000, 3000, 3100, 3200, 4200]
    );
}

#[tokio::test(start_paused = true)]
async fn call_and_lock_keep_their_keys_for_as_long_as_they_run() {
    let store = ScriptedStore::new();
    let (one, other) = (Instance::on(&store), Instance::on(&store));
    let try_lock = async |app: &Instance| {
        Lock::acquire(&app.0, b"job", seconds(30.0), Duration::ZERO)
            .await
            .unwrap()
    };
    let (key, lock) = (
        || create_request("k", &IN_FLIGHT, 3.0, 0.0),
        try_lock(&one).await.unwrap(),
    );
    let repeat = async {
        sleep(seconds(3600.0)).await;
        assert_eq!(other.call_quickly(key()).await, "request_in_progress");
        assert!(try_lock(&other).await.is_none() && !lock.is_lost());
    };
    let first = one.call(key(), 0, sleep(seconds(3601.0)));
    assert_eq!(tokio::join!(first, repeat).0, "ran");
}

#[tokio::test(start_paused = true)]
async fn lock_is_lost_at_an_explicit_max_hold_and_after_its_key_was_missing() {
    let store = ScriptedStore::new();
    let app = Instance::with_settings(
        &store,
        Settings {
            max_hold: Some(seconds(60.0)),
            ..Settings::default()
        },
    );
    let try_lock = async || {
        Lock::acquire(&app.0, b"job", seconds(3.0), Duration::ZERO)
            .await
            .unwrap()
    };
    let first = try_lock().await.unwrap();
    sleep(seconds(59.9)).await;
    assert!(!first.is_lost() && try_lock().await.is_none());
    sleep(seconds(0.1)).await;
    assert!(first.is_lost());
    sleep(seconds(3.0)).await;

    let second = try_lock().await.unwrap();
    store.delete_all_keys();
    sleep(seconds(10.0)).await;
    assert!(second.is_lost() && try_lock().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn quick_window_makes_one_write_and_a_slow_one_ends_with_its_window() {
    let store = ScriptedStore::new();
    let (app, key) = (Instance::on(&store), |name| {
        create_request(name, &WINDOW, 3.0, 0.0)
    });
    // A handler's first call is assumed to be slow.
    app.call(key("first"), 0, sleep(seconds(0.1))).await;
    app.call(key("quick"), 0, sleep(seconds(0.2))).await;
    sleep(seconds(10.0)).await;
    assert_eq!(store.get_call_times(|_| true), [0, 100, 100]);

    app.call(key("slow"), 0, sleep(seconds(1.0))).await;
    sleep(seconds(1.9)).await;
    assert_eq!(app.call_quickly(key("slow")).await, "duplicate_request");
    sleep(seconds(0.2)).await;
    assert_eq!(app.call_quickly(key("slow")).await, "ran");
}

#[tokio::test(start_paused = true)]
async fn long_window_outlives_a_cancelled_handler_by_the_lease_and_a_finished_one_by_its_length() {
    let app = Instance::on(&ScriptedStore::new());
    let vote = || create_request("k", &WINDOW, 1000.0, 0.0);
    assert!(
        timeout(seconds(1.0), app.call(vote(), 0, pending()))
            .await
            .is_err()
    );
    // The last renewal was at 0.25 s.
    sleep(seconds(59.15)).await;
    assert_eq!(app.call_quickly(vote()).await, "duplicate_request");
    sleep(seconds(0.2)).await;
    assert_eq!(app.call_quickly(vote()).await, "ran");
    sleep(seconds(999.0)).await;
    assert_eq!(app.call_quickly(vote()).await, "duplicate_request");
    sleep(seconds(2.0)).await;
    assert_eq!(app.call_quickly(vote()).await, "ran");
}

#[tokio::test(start_paused = true)]
async fn large_record_backs_off_behind_its_fallback_and_is_written_later() {
    let store = ScriptedStore::new();
    let (one, other) = (Instance::on(&store), Instance::on(&store));
    let key = || create_request("k", &REPLAY, 3600.0, 0.0);
    store.fail_actions(is_large);
    assert_eq!(one.call(key(), 1 << 20, async {}).await, "ran");
    sleep(seconds(60.0)).await;
    assert_eq!(
        (
            one.call_quickly(key()).await,
            other.call_quickly(key()).await
        ),
        ("replayed", "response_unavailable")
    );
    assert_eq!(
        store.get_call_times(is_large),
        [0, 100, 300, 700, 1500, 3100, 6300, 12_700, 25_500, 51_100]
    );
    store.fail_actions(|_| false);
    one.0.drain().await;
    assert_eq!(other.call_quickly(key()).await, "replayed");
}

#[tokio::test(start_paused = true)]
async fn records_past_the_budget_are_given_up_and_their_repeats_learn_that_they_ran() {
    let (store, size) = (ScriptedStore::new(), MAX_QUEUED_RECORD_BYTES / 3);
    let app = Instance::on(&store);
    store.fail_actions(is_large);
    for key in 0..4 {
        app.call(create_request(key, &REPLAY, 3600.0, 0.0), size, async {})
            .await;
    }
    store.fail_actions(|_| false);
    app.0.drain().await;
    let repeats =
        join_all((0..4).map(|key| app.call_quickly(create_request(key, &REPLAY, 3600.0, 0.0))))
            .await;
    assert_eq!(
        repeats,
        [
            "replayed",
            "replayed",
            "response_unavailable",
            "response_unavailable"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn failed_release_is_repeated_and_does_not_refuse_this_instance_meanwhile() {
    let store = ScriptedStore::new();
    let (one, other) = (Instance::on(&store), Instance::on(&store));
    let key = || create_request("k", &IN_FLIGHT, 60.0, 0.0);
    store.fail_actions(|action| *action == Action::Release);
    assert_eq!(
        [one.call_quickly(key()).await, one.call_quickly(key()).await],
        ["ran"; 2]
    );
    assert_eq!(other.call_quickly(key()).await, "request_in_progress");
    store.fail_actions(|_| false);
    sleep(seconds(0.11)).await;
    assert_eq!(other.call_quickly(key()).await, "ran");
}

#[tokio::test(start_paused = true)]
async fn waiters_take_turns_in_order_of_arrival() {
    let (app, order) = (
        Instance::on(&ScriptedStore::new()),
        parking_lot::Mutex::new(Vec::new()),
    );
    let calls = (0..20).map(async |number| {
        sleep(seconds(0.013) * number).await;
        let work = async {
            order.lock().push(number);
            sleep(seconds(0.03)).await;
        };
        app.call(create_request("k", &IN_FLIGHT, 3.0, 5.0), 0, work)
            .await
    });
    assert_eq!(join_all(calls).await, ["ran"; 20]);
    assert!(order.lock().is_sorted());
}

#[tokio::test(start_paused = true)]
async fn waiters_share_their_queries_and_give_up_at_wait() {
    let store = ScriptedStore::new();
    let (holder, app, start) = (Instance::on(&store), Instance::on(&store), Instant::now());
    let first = holder.call(
        create_request("k", &REPLAY, 60.0, 0.0),
        0,
        sleep(seconds(5.0)),
    );
    let waiters = async {
        let answers =
            join_all((0..100).map(|_| app.call_quickly(create_request("k", &REPLAY, 60.0, 2.0))))
                .await;
        assert_eq!(
            (answers, start.elapsed()),
            (vec!["request_in_progress"; 100], seconds(2.0))
        );
    };
    tokio::join!(biased; first, waiters);
    let queries = store.get_call_times(|action| matches!(action, Action::Claim { .. }));
    assert!(queries.iter().filter(|at| (1..2000).contains(*at)).count() < 60);
}
