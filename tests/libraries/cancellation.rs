//! Drops a guarded call at each of its suspension points in turn.

use std::{future::poll_fn, pin::pin, task::Poll};

/// Polls `future` until it has been pending `limit` times, and drops it. Returns whether it completed.
pub async fn run_until_suspended(future: impl Future, limit: usize) -> bool {
    let (mut future, mut pending_count) = (pin!(future), 0);
    poll_fn(|context| {
        if future.as_mut().poll(context).is_ready() {
            return Poll::Ready(true);
        }
        pending_count += 1;
        match pending_count < limit {
            true => Poll::Pending,
            false => Poll::Ready(false),
        }
    })
    .await
}

/// Defines the test for a library whose handlers take `$argument`.
macro_rules! cancellation_test {
    ($argument:ty) => {
        #[actix_web::test]
        async fn cancelled_call_leaves_no_open_transaction_and_its_retry_commits_once() {
            use crate::{cancellation::run_until_suspended, handler::*, server::*};

            #[no_repeat_commit(guard = guard, group = "a", key = id, mode = replay, wait = 20, transaction = tx)]
            async fn order(guard: &NoRepeat, id: usize, mut tx: $argument) -> anyhow::Result<()> {
                tx.run_ignoring_error(INSERT_ORDER).await;
                tx.insert_in_nested_transaction(true).await;
                Ok(())
            }

            let server = no_repeat_tests::sql::Postgres::start().await;
            // Without a delay, a reply may arrive before the call is suspended.
            let relay = Relay::start(server.port);
            relay.set(Link::Slow(ms(5)));
            let pools = cases::open_pools(&server.url_at(relay.port), 1).await;
            let monitor = sqlx::PgPool::connect(&server.url()).await.unwrap();
            let guard = NoRepeat::builder(Store::from_pool(pools.app.clone())).build();
            order(&guard, 0).await.unwrap();
            assert_eq!(cases::take_order_count(&pools).await, 2);
            for limit in 1.. {
                let has_completed = run_until_suspended(order(&guard, limit), limit).await;
                let select = "SELECT 1 FROM pg_stat_activity WHERE pid <> pg_backend_pid()
                    AND backend_type = 'client backend' AND xact_start IS NOT NULL";
                wait_until("no transaction is open", async || {
                    sqlx::query(select).fetch_all(&monitor).await.unwrap().is_empty()
                })
                .await;
                order(&guard, limit).await.unwrap();
                assert_eq!(cases::take_order_count(&pools).await, 2, "at suspension {limit}");
                if has_completed {
                    assert!(limit > 5, "only {limit} suspension points were tested");
                    break;
                }
            }
        }
    };
}
