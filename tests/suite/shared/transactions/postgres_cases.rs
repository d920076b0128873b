//! What must hold on PostgreSQL with every library, directly and through PgBouncer.

use no_repeat_tests::sql::{PgBouncer, Postgres};

use super::{
    cases::{self, connect_pools, open_pools, start_replay_server, take_order_count},
    handler,
};
use crate::server::*;

const ABORTED: &str = "500 transaction_aborted";

#[actix_web::test]
async fn passes_all_cases() {
    let server = Postgres::start().await;
    cases::run_all_cases(&server.url()).await;
    let pool = open_pools(&server.url(), 4).await;
    cases::assert_ended_transaction_is_no_success(&pool, "SELECT 1/0", ABORTED).await;
    cases::assert_running_put_is_refused_on_another_instance(&pool).await;
    let relay = Relay::start(server.port);
    cases::assert_cut_link_is_503(&pool, &relay, &server.url_at(relay.port)).await;
}

#[actix_web::test]
async fn passes_all_cases_through_pgbouncer() {
    let server = Postgres::start().await;
    let pooler = PgBouncer::start(&server).await;
    cases::run_all_cases(&pooler.url()).await;
}

#[actix_web::test]
async fn each_isolation_level_runs_each_key_once_and_fails_no_other() {
    let server = Postgres::start().await;
    for level in ["repeatable read", "serializable"] {
        server
            .run(&format!(
                "ALTER ROLE postgres SET default_transaction_isolation = '{level}'"
            ))
            .await;
        cases::repeats_on_two_instances_commit_once(&open_pools(&server.url(), 8).await).await;
    }
}

#[actix_web::test]
async fn commit_that_fails_is_500_and_one_whose_reply_is_lost_is_replayed() {
    let server = Postgres::start().await;
    let relay = Relay::start(server.port);
    let pool = open_pools(&server.url(), 2).await;
    let app = start_replay_server(&open_pools(&server.url_at(relay.port), 4).await);
    server
        .run(
            "CREATE TABLE seats (n INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED);
             CREATE TABLE slow (n INTEGER);
             CREATE FUNCTION delay_commit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
             CREATE CONSTRAINT TRIGGER delay_commit AFTER INSERT ON slow INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION delay_commit()",
        )
        .await;
    expect!(app.from("ann").header("x-after", "INSERT INTO seats VALUES (1), (1)") => ABORTED, app.from("ann") => RAN);
    assert_eq!((take_order_count(&pool).await, app.run_count()), (1, 2));

    let mut first = app
        .from("bob")
        .header("x-after", "INSERT INTO slow VALUES (1)")
        .start()
        .await;
    let committing = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_until("it commits", async || {
        sqlx::query(committing)
            .fetch_optional(&pool.inspector)
            .await
            .unwrap()
            .is_some()
    })
    .await;
    relay.set_for_open(Link::CutsAtReply);
    assert_eq!(first.response().await.unwrap().summary(), UNAVAILABLE);
    expect!(app.from("bob") => REPLAYED);
    assert_eq!((take_order_count(&pool).await, app.run_count()), (1, 3));
}

#[actix_web::test]
async fn database_that_is_down_or_read_only_is_503_and_runs_nothing() {
    let mut server = Postgres::start().await;
    let pool = open_pools(&server.url(), 4).await;
    let app = start_replay_server(&pool);
    expect!(app.from("warm") => RAN);
    server
        .run("ALTER ROLE postgres SET default_transaction_read_only = on")
        .await;
    server.kill();
    // The pool by itself would keep trying for 30 s.
    let answers = tokio::time::timeout(
        ms(15_000),
        send_concurrently((0..20).map(|user| app.from(user))),
    );
    assert_eq!(count(&answers.await.unwrap(), UNAVAILABLE), 20);
    let repeats = tokio::time::timeout(
        ms(15_000),
        send_concurrently((0..100).map(|_| app.from("ann"))),
    );
    assert_eq!(count(&repeats.await.unwrap(), UNAVAILABLE), 100);
    server.restart().await;
    expect!(app.from("ann") => UNAVAILABLE);
    assert!(
        app.guard
            .check()
            .await
            .unwrap_err()
            .to_string()
            .contains("read-only")
    );
    assert_eq!(app.run_count(), 1);
}

#[actix_web::test]
async fn missing_table_names_its_sql_and_a_migrated_one_needs_no_right_to_create() {
    let server = Postgres::start().await;
    let pool = open_pools(&server.url(), 1).await;
    server.run("CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT ALL ON orders TO app").await;
    let url = server.url().replacen("//postgres", "//app", 1);
    let app = start_replay_server(&connect_pools(&url, 4).await);
    expect!(app.from("ann") => UNAVAILABLE);
    let lines = find_log_lines("permission denied for schema");
    let (_, sql) = lines[0].split_once("run: ").unwrap();
    let sql = sql.rsplit_once(';').unwrap().0;
    assert!(
        sql.split("; ")
            .all(|statement| include_str!("../../../../docs/formats.md").contains(statement))
    );

    server
        .run(&format!(
            "{sql}; GRANT SELECT, INSERT, UPDATE, DELETE ON no_repeat_keys TO app"
        ))
        .await;
    expect!(app.from("ann") => RAN, app.from("ann") => REPLAYED);
    assert_eq!((take_order_count(&pool).await, app.run_count()), (1, 1));
}

#[actix_web::test]
async fn transaction_of_a_silently_disconnected_client_ends_at_max_hold() {
    let server = Postgres::start().await;
    let pool = open_pools(&server.url(), 4).await;
    let guard = || builder(Store::from_pool(pool.app.clone())).max_hold(ms(1000));
    let routes = order_routes!(mode = replay);
    let (stalled, other) = (
        TestServer::start(guard(), routes),
        TestServer::start(guard(), routes),
    );
    let first = stalled.start_paused(&stalled.from("ann")).await;
    expect!(other.from("ann") => IN_PROGRESS);
    wait_until("the retry runs", async || {
        other.from("ann").status().await == 201
    })
    .await;
    assert_eq!(stalled.finish(first).await, "504 max_hold_exceeded");
    assert_eq!(take_order_count(&pool).await, 1);

    let unguarded = TestServer::start(guard(), order_routes!(when = false));
    let first = unguarded.start_paused(&unguarded.from("ann")).await;
    sleep(ms(1500)).await;
    assert_eq!(unguarded.finish(first).await, "504 max_hold_exceeded");
    assert_eq!(take_order_count(&pool).await, 0);
}

#[actix_web::test]
async fn swallowed_error_is_500_with_no_retry_after_and_the_log_names_the_fix() {
    let server = Postgres::start().await;
    let pools = open_pools(&server.url(), 1).await;
    server.run("CREATE TABLE seats (n INTEGER UNIQUE)").await;
    let app = start_replay_server(&pools);
    let request = app
        .from("ann")
        .header("x-after", "INSERT INTO seats VALUES (1), (1)");
    let response = request.send().await;
    assert_eq!(
        (&*response.summary(), response.header("retry-after")),
        (ABORTED, None)
    );
    let lines = find_log_lines("current transaction is aborted");
    assert!(
        lines.iter().any(|line| line.contains("savepoint")),
        "{lines:?}"
    );
    assert!(
        !lines.iter().any(|line| line.contains("the store failed")),
        "{lines:?}"
    );
    assert_eq!(take_order_count(&pools).await, 0);
}

#[actix_web::test]
async fn handler_that_rolls_back_and_begins_again_commits_nothing() {
    let server = Postgres::start().await;
    let pools = open_pools(&server.url(), 1).await;
    cases::assert_ended_transaction_is_no_success(&pools, "ROLLBACK AND CHAIN", ABORTED).await;
}

#[actix_web::test]
async fn handler_can_set_a_role_with_row_level_security() {
    let server = Postgres::start().await;
    let pools = open_pools(&server.url(), 1).await;
    // The deferred trigger shows the role under which the commit runs.
    let setup = "CREATE ROLE tenant; GRANT INSERT ON orders TO tenant;
         ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own_rows ON orders TO tenant WITH CHECK (n = 1);
         CREATE FUNCTION require_tenant() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN ASSERT current_user = ''tenant''; RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER require_tenant AFTER INSERT ON orders INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION require_tenant()";
    server.run(setup).await;
    let app = start_replay_server(&pools);
    for user in 0..50 {
        let request = app.from(user).header("x-before", "SET LOCAL ROLE tenant");
        expect!(request => RAN, request => REPLAYED);
    }
    assert_eq!((take_order_count(&pools).await, app.run_count()), (50, 50));
}

#[actix_web::test]
async fn handler_that_first_sets_a_role_after_many_calls_succeeds_by_its_retry() {
    let server = Postgres::start().await;
    let pools = open_pools(&server.url(), 1).await;
    server
        .run("CREATE ROLE tenant; GRANT INSERT ON orders TO tenant")
        .await;
    let app = start_replay_server(&pools);
    for user in 0..50 {
        expect!(app.from(user) => RAN);
    }
    let send_as_tenant = async |user| {
        let request = app.from(user).header("x-before", "SET LOCAL ROLE tenant");
        request.send().await.summary()
    };
    if send_as_tenant("ann").await == UNAVAILABLE {
        assert_eq!(send_as_tenant("ann").await, RAN);
    }
    assert_eq!(
        [send_as_tenant("ann").await, send_as_tenant("bob").await],
        [REPLAYED, RAN]
    );
    assert_eq!(take_order_count(&pools).await, 52);
}

#[actix_web::test]
async fn handler_can_set_a_search_path_that_has_a_table_of_the_same_name() {
    let server = Postgres::start().await;
    let pools = open_pools(&server.url(), 1).await;
    let app = start_replay_server(&pools);
    expect!(app.from("first") => RAN);
    let setup = "CREATE SCHEMA a; CREATE TABLE a.orders (n INTEGER);
         CREATE SCHEMA b; CREATE TABLE b.orders (n INTEGER);
         CREATE TABLE b.no_repeat_keys (LIKE no_repeat_keys INCLUDING ALL)";
    server.run(setup).await;
    for schema in ["a", "b"] {
        let set_path = format!("SET LOCAL search_path = {schema}");
        let request = app.from(schema).header("x-before", set_path);
        expect!(request => RAN, request => REPLAYED);
        assert_eq!(
            server
                .run(&format!("SELECT count(*) FROM {schema}.orders"))
                .await,
            "1"
        );
    }
    assert_eq!(
        server.run("SELECT count(*) FROM b.no_repeat_keys").await,
        "0"
    );
}

#[actix_web::test]
async fn nested_transaction_that_is_left_open_commits_all_or_nothing() {
    let server = Postgres::start().await;
    let pools = open_pools(&server.url(), 1).await;
    let app = start_replay_server(&pools);
    let summary = app
        .from("ann")
        .header("x-leave-open", 1)
        .send()
        .await
        .summary();
    let (order_count, retry) = match &*summary {
        RAN => (1, REPLAYED),
        ABORTED => (0, RAN),
        other => panic!("{other}"),
    };
    assert_eq!(
        server.run("SELECT count(*) FROM orders").await,
        order_count.to_string()
    );
    expect!(app.from("ann") => retry, app.from("bob") => RAN);
    assert_eq!(server.run("SELECT count(*) FROM orders").await, "2");
}

#[actix_web::test]
async fn pool_is_a_store_for_handlers_without_a_transaction() {
    let server = Postgres::start().await;
    let pools = open_pools(&server.url(), 1).await;
    let start_server = || {
        let guard = cases::build_guard(&pools, 0).lease(ms(900));
        TestServer::start(guard, guarded!(mode = replay))
    };
    let (first, second) = (start_server(), start_server());
    first.guard.check().await.unwrap();
    let paused = first.start_paused(&first.from("ann")).await;
    let others = send_concurrently((0..40).map(|index| second.from(index))).await;
    assert_eq!(count(&others, RAN), 40);
    sleep(ms(1200)).await;
    expect!(second.from("ann") => IN_PROGRESS);
    assert_eq!(first.finish(paused).await, RAN);
    expect!(second.from("ann") => REPLAYED);
    assert_eq!((first.run_count(), second.run_count()), (1, 40));

    let in_flight = TestServer::start(cases::build_guard(&pools, 1), guarded!(mode = in_flight));
    expect!(in_flight.from("ann") => RAN, in_flight.from("ann") => RAN);
}

#[actix_web::test]
async fn hung_handler_is_cancelled_once_the_database_has_rolled_it_back() {
    let server = Postgres::start().await;
    server
        .run("ALTER ROLE postgres SET idle_in_transaction_session_timeout = '500ms'")
        .await;
    let pools = open_pools(&server.url(), 4).await;
    let app = start_replay_server(&pools);
    let mut hung = app.start_paused(&app.from("ann")).await;
    sleep(ms(1500)).await;
    expect!(app.from("ann") => RAN);
    assert_eq!(hung.response().await.unwrap().summary(), UNAVAILABLE);
    assert_eq!(
        (take_order_count(&pools).await, app.counter.finished_count()),
        (1, 1)
    );
}
