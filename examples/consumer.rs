//! A Redis Streams consumer that charges, ships and mails each order, and resumes after a crash.
//!
//! ```sh
//! cargo run -p no-repeat-examples --example consumer redis://127.0.0.1
//! redis-cli XADD orders '*' order 1 cents 250
//! ```

use std::time::Duration;

use anyhow::{Context, Result};
use no_repeat_runtime::{NoRepeat, Refusal, RefusalKind, Store, Submission, no_repeat_commit};
use redis::{
    AsyncCommands,
    aio::MultiplexedConnection,
    streams::{
        StreamAutoClaimOptions, StreamAutoClaimReply, StreamId, StreamReadOptions, StreamReadReply,
    },
};

const STREAM: &str = "orders";
const GROUP: &str = "shippers";
/// An unacknowledged message is delivered again after this many milliseconds.
const REDELIVERY_DELAY: u64 = 1000;

struct Consumer {
    guard: NoRepeat,
    redis: MultiplexedConnection,
    name: String,
}

impl Consumer {
    // The key is the order, not the stream's message id: a producer's retry gets a new id.
    #[no_repeat_commit(
        guard = self.guard, group = "fulfil", key = order, compare = cents,
        mode = replay, expire = "7d", submission = submission
    )]
    async fn fulfil(&self, order: u64, cents: u64, submission: Submission) -> Result<()> {
        for service in ["payments", "shipping", "mail"] {
            let step = async |key: &str| self.call_service(service, key).await;
            submission.run_step(service, step).await?;
        }
        println!("order {order}: fulfilled for {cents} cents");
        Ok(())
    }

    /// A mock of a remote service. It counts the calls for each idempotency key.
    async fn call_service(&self, service: &str, key: &str) -> Result<()> {
        let () = self.redis.clone().hincr(service, key, 1).await?;
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(())
    }

    /// Acknowledges `message` unless a later delivery could succeed.
    async fn handle_message(&self, message: StreamId) -> Result<()> {
        let read = |field| message.get(field).context("a field is missing");
        if let Err(error) = self.fulfil(read("order")?, read("cents")?).await {
            println!("message {}: {error}", message.id);
            match error.downcast_ref().map(Refusal::kind) {
                Some(RefusalKind::Done) => {}
                Some(RefusalKind::Invalid) => {
                    self.redis
                        .clone()
                        .rpush("dead-letters", &message.id)
                        .await?
                }
                _ => return Ok(()),
            }
        }
        Ok(self
            .redis
            .clone()
            .xack(STREAM, GROUP, &[message.id])
            .await?)
    }

    /// Handles overdue and new messages until Redis fails.
    async fn consume(&self) -> Result<()> {
        let mut redis = self.redis.clone();
        let options = StreamReadOptions::default()
            .group(GROUP, &self.name)
            .count(1)
            .block(100);
        loop {
            let defaults = StreamAutoClaimOptions::default();
            let overdue: StreamAutoClaimReply = redis
                .xautoclaim_options(STREAM, GROUP, &self.name, REDELIVERY_DELAY, 0, defaults)
                .await?;
            let new: StreamReadReply = redis.xread_options(&[STREAM], &[">"], &options).await?;
            let new = new.keys.into_iter().flat_map(|stream| stream.ids);
            for message in overdue.claimed.into_iter().chain(new) {
                self.handle_message(message).await?;
            }
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args()
        .nth(1)
        .context("give the Redis URL as an argument")?;
    // A crashed consumer's order stays claimed for the lease.
    let guard = NoRepeat::builder(Store::redis(&url)?)
        .lease(Duration::from_secs(3))
        .build();
    let mut redis = redis::Client::open(url)?
        .get_multiplexed_async_connection()
        .await?;
    // This fails if the group exists.
    let _: redis::RedisResult<()> = redis.xgroup_create_mkstream(STREAM, GROUP, 0).await;

    let (shutdown, name) = (guard.shutdown_signal(), std::process::id().to_string());
    let consumer = Consumer { guard, redis, name };
    tokio::select! {
        result = consumer.consume() => result,
        () = shutdown => Ok(()),
    }
}
