//! A store written outside the crate: one file for each key, under a file lock.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

use no_repeat_runtime::{
    Entry, KeyStore, NoRepeat, Store, StoreError, StoreErrorKind, testing::check_key_store,
};

use crate::steps::StepRuns;

#[derive(Clone)]
struct FileStore {
    directory: PathBuf,
    /// A defect for the suite to find.
    ignores_expiry: bool,
}

impl FileStore {
    /// Calls `operation` with the path and the entry of `key`, while no other operation runs.
    async fn run_locked<T: Send + 'static>(
        &self,
        key: &str,
        operation: impl FnOnce(PathBuf, Option<Entry>) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (store, name) = (self.clone(), key.replace('%', "%25").replace('/', "%2F"));
        let task = tokio::task::spawn_blocking(move || {
            let (lock, path) = (
                File::create(store.directory.join("lock"))?,
                store.directory.join(name),
            );
            lock.lock()?;
            let entry = match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                content => store.decode_entry(&content?),
            };
            operation(path, entry)
        });
        (task.await.unwrap()).map_err(|error| StoreError::new(StoreErrorKind::Unavailable, error))
    }

    /// A file holds its expiry time in seconds, and then the value.
    fn decode_entry(&self, content: &[u8]) -> Option<Entry> {
        let (expires_at, value) = content.split_first_chunk()?;
        let expires_at = Duration::from_secs_f64(f64::from_le_bytes(*expires_at));
        let remaining = expires_at.checked_sub(UNIX_EPOCH.elapsed().unwrap());
        let value = value.to_vec().into();
        (remaining.is_some() || self.ignores_expiry).then_some(Entry { value, remaining })
    }

    async fn write_if(
        &self,
        key: &str,
        expected: Option<&[u8]>,
        value: &[u8],
        ttl: Duration,
    ) -> Result<bool, StoreError> {
        let (expected, value) = (expected.map(<[u8]>::to_vec), value.to_vec());
        let write = move |path, entry: Option<Entry>| {
            let matches = entry.map(|it| it.value.to_vec()) == expected;
            let expires_at = (UNIX_EPOCH.elapsed().unwrap() + ttl).as_secs_f64();
            if matches {
                fs::write(path, [&expires_at.to_le_bytes()[..], &value].concat())?;
            }
            Ok(matches)
        };
        self.run_locked(key, write).await
    }
}

impl KeyStore for FileStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        self.run_locked(key, |_, entry| Ok(entry)).await
    }

    async fn insert(&self, key: &str, value: &[u8], ttl: Duration) -> Result<bool, StoreError> {
        self.write_if(key, None, value, ttl).await
    }

    async fn replace(
        &self,
        key: &str,
        expected: &[u8],
        value: &[u8],
        ttl: Duration,
    ) -> Result<bool, StoreError> {
        self.write_if(key, Some(expected), value, ttl).await
    }

    async fn delete(&self, key: &str, expected: &[u8]) -> Result<bool, StoreError> {
        self.write_if(key, Some(expected), &[], Duration::ZERO)
            .await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn file_store_passes_the_suite_and_serves_a_guard() {
    let directory = tempfile::tempdir().unwrap();
    let store = FileStore {
        directory: directory.path().into(),
        ignores_expiry: false,
    };
    check_key_store(store.clone()).await.unwrap();

    let runs = StepRuns::default();
    for _ in 0..2 {
        let guard = NoRepeat::builder(Store::custom(store.clone())).build();
        assert_eq!(
            runs.run_all(&guard, (1, 1), "charge").await.unwrap(),
            "charge 1"
        );
    }
}

#[tokio::test]
async fn suite_names_the_rule_that_a_store_breaks() {
    let directory = tempfile::tempdir().unwrap();
    let store = FileStore {
        directory: directory.path().into(),
        ignores_expiry: true,
    };
    let error = check_key_store(store).await.unwrap_err();
    assert!(
        error.to_string().contains("`delete` must delete"),
        "{error}"
    );
}
