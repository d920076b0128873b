//! The time of one call with many steps, and with encrypted records, on Redis.

use std::time::Instant;

use no_repeat_runtime::{Keyring, NoRepeat, Refusal, Submission, no_repeat_commit};
use no_repeat_tests::redis::Redis;

use crate::{median, print_table_header};

/// Runs `step_count` steps in sequence, and returns a text of `length` bytes.
#[no_repeat_commit(guard = guard, group = "a", key = id, mode = replay, submission = submission)]
async fn run_call(
    guard: &NoRepeat,
    id: u64,
    (step_count, length): (usize, usize),
    submission: Submission,
) -> Result<String, Refusal> {
    for index in 0..step_count {
        submission
            .run_step(index.to_string(), async |_| Ok::<_, Refusal>(index))
            .await?;
    }
    Ok("x".repeat(length))
}

pub async fn run(rounds: usize) {
    let redis = Redis::start().await;
    let plain = NoRepeat::builder(redis.store()).build();
    let encrypted = NoRepeat::builder(redis.store())
        .encrypt_records(Keyring::new(1, [7; 32]))
        .build();
    print_table_header("One call, in µs:", &["Call", "First run", "Replay"]);
    for (name, guard, shape, call_count) in [
        ("no step, 100 B", &plain, (0, 100), 500),
        ("no step, 100 B, encrypted", &encrypted, (0, 100), 500),
        ("no step, 1 MB", &plain, (0, 1_000_000), 20),
        ("no step, 1 MB, encrypted", &encrypted, (0, 1_000_000), 20),
        ("1 step", &plain, (1, 100), 500),
        ("1,000 steps", &plain, (1000, 100), 2),
    ] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            redis.run::<()>("FLUSHALL").await;
            for times in &mut times {
                let start = Instant::now();
                for id in 0..call_count {
                    run_call(guard, id, shape).await.unwrap();
                }
                guard.drain().await;
                times.push(start.elapsed().as_secs_f64() * 1e6 / call_count as f64);
            }
        }
        let [first, replay] = times.map(median);
        println!("| {name} | {first:.0} | {replay:.0} |");
    }
}
