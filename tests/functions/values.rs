//! A replayed value equals the first one, or is an error.

use std::fmt::Debug;

use anyhow::Result;
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};
use no_repeat_tests::work::InvocationCounter;
use serde::{Serialize, de::DeserializeOwned};

use crate::refusal;

/// Returns `value` from a guarded function, then calls it again and returns the replay.
async fn replay<T: Serialize + DeserializeOwned + Clone>(value: T) -> Result<T> {
    #[no_repeat_commit(guard = guard, group = "value", key = 1 + 1, mode = replay)]
    async fn produce<T: Serialize + DeserializeOwned>(
        guard: &NoRepeat,
        counter: &InvocationCounter,
        value: T,
    ) -> Result<T> {
        counter.run(|_| None).await;
        Ok(value)
    }
    let (guard, counter) = (
        NoRepeat::builder(Store::memory()).build(),
        Default::default(),
    );
    produce(&guard, &counter, value.clone()).await.unwrap();
    let replayed = produce(&guard, &counter, value).await;
    assert_eq!(counter.run_count(), 1);
    replayed
}

#[tokio::test]
async fn floats_replay_bit_for_bit() {
    let mut random = fastrand::Rng::with_seed(1);
    let floats = (0..1000).map(|_| f64::from_bits(random.u64(..)));
    let floats: Vec<_> = floats.filter(|float| float.is_finite()).collect();
    assert!(replay(floats.clone()).await.unwrap() == floats);
}

#[tokio::test]
async fn value_that_json_would_change_is_an_error() {
    async fn assert_refused<T: Serialize + DeserializeOwned + Clone + Debug>(value: T) {
        assert_eq!(refusal(replay(value).await).0, "response_unavailable");
    }
    assert_refused(Some(())).await;
    assert_refused(vec![Some(None::<u8>)]).await;
    assert_refused(Some(f64::NAN)).await;
    assert_refused(Some(serde_json::Value::Null)).await;
    assert_eq!(
        replay((None::<u8>, Some(1), ())).await.unwrap(),
        (None, Some(1), ())
    );
}
