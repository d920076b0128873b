//! Runs a batch of jobs as one statement, and replies to each job.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    connection::SqlDialect,
    pool::DynConnection,
    queue::{Job, JobKind, JobOutput},
    statements::{
        BatchWrite, Statements, WriteOptions, WriteRow, decode_replacement, hash_lock_id,
    },
    table::Table,
};
use crate::store::{
    backend::Entry,
    error::{StoreError, StoreErrorKind},
};

/// How long a batch waits for a row lock. It is enough for another instance's batch to commit.
const LOCK_TIMEOUT: Duration = Duration::from_millis(50);
/// The same for each part of a batch that has timed out.
const BISECTION_LOCK_TIMEOUT: Duration = Duration::from_millis(2);

/// The jobs of a batch that have one key. A statement can write a row only once, so only the first
/// job is sent.
struct KeyGroup<'a>(&'a mut [Job]);

impl KeyGroup<'_> {
    fn first_job(&self) -> &Job {
        &self.0[0]
    }

    fn key(&self) -> &str {
        &self.first_job().key
    }

    /// The other writes are reported as skipped, and their callers then read the key.
    fn reply(&mut self, output: &JobOutput) {
        for (index, job) in self.0.iter_mut().enumerate() {
            job.reply(Ok(match output {
                JobOutput::Done if index > 0 => JobOutput::Skipped,
                output => output.clone(),
            }));
        }
    }
}

/// Runs `jobs`, which `JobQueue::take_batch` has chosen. After an error, some have not replied.
pub(super) async fn run_batch(
    table: &Table,
    connection: &mut dyn DynConnection,
    jobs: &mut [Job],
    keeps_expired_rows: bool,
) -> Result<(), StoreError> {
    let statements = table.statements();
    let output = match jobs.first().map(|job| job.kind) {
        None => return Ok(()),
        Some(JobKind::Probe) => table.probe(connection).await.map(|()| JobOutput::Done)?,
        Some(JobKind::Sweep) => JobOutput::Deleted(
            connection
                .run(&statements.sweep())
                .await?
                .affected_row_count,
        ),
        Some(JobKind::Check) => {
            for query in [Some(statements.sweep()), statements.check_lock_functions()]
                .iter()
                .flatten()
            {
                connection.run(query).await?;
            }
            JobOutput::Done
        }
        Some(JobKind::Read) => return read_keys(statements, connection, group_by_key(jobs)).await,
        Some(kind) => {
            let writer = BatchWriter {
                statements,
                connection,
                is_insert: kind == JobKind::Insert,
                options: WriteOptions {
                    lock_timeout: LOCK_TIMEOUT,
                    expects_no_rows: false,
                    keeps_expired_rows,
                },
            };
            return writer.write_groups(table.dialect, group_by_key(jobs)).await;
        }
    };
    for job in jobs {
        job.reply(Ok(output.clone()));
    }
    Ok(())
}

/// Sorts `jobs`, so that concurrent batches lock rows in the same order and cannot deadlock.
fn group_by_key(jobs: &mut [Job]) -> Vec<KeyGroup<'_>> {
    jobs.sort_by(|left, right| left.key.cmp(&right.key));
    let groups = jobs.chunk_by_mut(|left, right| left.key == right.key);
    groups.map(KeyGroup).collect()
}

fn collect_keys<'a>(groups: &'a [KeyGroup<'_>]) -> Vec<&'a str> {
    groups.iter().map(KeyGroup::key).collect()
}

/// The live rows of `keys`, by name.
async fn select_entries(
    statements: &dyn Statements,
    connection: &mut dyn DynConnection,
    keys: &[&str],
) -> Result<HashMap<Vec<u8>, Entry>, StoreError> {
    let rows = connection.run(&statements.read(keys)).await?.rows;
    let entries = rows.into_iter().map(|row| {
        let remaining = Some(Duration::from_millis(row.number.max(0).unsigned_abs()));
        let value = row.value.into();
        (row.name, Entry { value, remaining })
    });
    Ok(entries.collect())
}

async fn read_keys(
    statements: &dyn Statements,
    connection: &mut dyn DynConnection,
    mut groups: Vec<KeyGroup<'_>>,
) -> Result<(), StoreError> {
    let mut entries = select_entries(statements, connection, &collect_keys(&groups)).await?;
    groups.retain_mut(|group| {
        let entry = entries.remove(group.key().as_bytes());
        entry
            .map(|entry| group.reply(&JobOutput::Found(entry)))
            .is_none()
    });
    // An open transaction's row is not visible, but its lock is.
    let mut lock_ids = HashSet::new();
    if !groups.is_empty()
        && let Some(query) = statements.find_key_locks(&collect_keys(&groups))
    {
        lock_ids.extend(
            connection
                .run(&query)
                .await?
                .rows
                .iter()
                .map(|row| row.number),
        );
    }
    for mut group in groups {
        group.reply(match lock_ids.contains(&hash_lock_id(group.key())) {
            true => &JobOutput::Locked,
            false => &JobOutput::Skipped,
        });
    }
    Ok(())
}

/// Writes one batch of inserts or of replaces.
struct BatchWriter<'a> {
    statements: &'a dyn Statements,
    connection: &'a mut dyn DynConnection,
    is_insert: bool,
    options: WriteOptions,
}

impl BatchWriter<'_> {
    /// After a lock conflict it bisects the batch, until only the locked keys are left.
    async fn write_groups(
        mut self,
        dialect: SqlDialect,
        mut groups: Vec<KeyGroup<'_>>,
    ) -> Result<(), StoreError> {
        self.remove_locked_rows(&mut groups).await?;
        let mut parts = vec![&mut groups[..]];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            match self.write_rows(part).await {
                Ok(written_keys) => {
                    for group in part {
                        group.reply(match written_keys.contains(group.key().as_bytes()) {
                            true => &JobOutput::Done,
                            false => &JobOutput::Skipped,
                        });
                    }
                }
                // Only PostgreSQL has a lock timeout that is short enough, and only for rows.
                Err(error)
                    if error.kind() == StoreErrorKind::Locked
                        && dialect == SqlDialect::Postgres =>
                {
                    self.options.lock_timeout = BISECTION_LOCK_TIMEOUT;
                    match part {
                        [group] => group.reply(&JobOutput::Locked),
                        _ => parts.extend(<[_; 2]>::from(part.split_at_mut(part.len() / 2))),
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Replies to the groups whose row is locked, where the database can list those.
    async fn remove_locked_rows(
        &mut self,
        groups: &mut Vec<KeyGroup<'_>>,
    ) -> Result<(), StoreError> {
        let Some(query) = self.statements.find_row_locks(&collect_keys(groups)) else {
            return Ok(());
        };
        let rows = self.connection.run(&query).await?.rows;
        self.options.expects_no_rows = rows.is_empty();
        let mut is_unlocked = HashMap::new();
        for row in rows {
            *is_unlocked.entry(row.name).or_default() |= row.number == 1;
        }
        groups.retain_mut(|group| {
            let is_locked = is_unlocked.get(group.key().as_bytes()) == Some(&false);
            if is_locked {
                group.reply(&JobOutput::Locked);
            }
            !is_locked
        });
        Ok(())
    }

    /// Writes the first job of each group, and returns the keys that were written.
    async fn write_rows(
        &mut self,
        groups: &[KeyGroup<'_>],
    ) -> Result<HashSet<Vec<u8>>, StoreError> {
        let jobs = groups.iter().map(KeyGroup::first_job);
        let rows = Vec::from_iter(jobs.map(|job| WriteRow::new(&job.key, &job.operand, job.ttl)));
        let write = match self.is_insert {
            true => self.statements.insert(&rows, self.options),
            false => self.statements.replace(&rows, self.options),
        };
        let (query, complete_count) = match write {
            BatchWrite::Counted(query, complete_count) => (query, complete_count),
            BatchWrite::Returning(query) => {
                let returned = self.connection.run(&query).await?.rows.into_iter();
                return Ok(returned
                    .filter(|row| row.number > 0)
                    .map(|row| row.name)
                    .collect());
            }
        };
        if Some(self.connection.run(&query).await?.affected_row_count) == complete_count {
            return Ok(rows.iter().map(|row| row.key.into()).collect());
        }
        // A release leaves no live row. It is reported as skipped, and its caller finds none.
        let entries =
            select_entries(self.statements, self.connection, &collect_keys(groups)).await?;
        let written_rows = rows.iter().filter(|row| {
            let value = match self.is_insert {
                true => Some(row.operand),
                false => decode_replacement(row.operand),
            };
            (entries.get(row.key.as_bytes())).is_some_and(|entry| Some(&entry.value[..]) == value)
        });
        Ok(written_rows.map(|row| row.key.into()).collect())
    }
}
