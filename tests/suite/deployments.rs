//! The conformance cases on deployments that are too slow to start for each framework.

use no_repeat_runtime::Store;
use no_repeat_tests::{
    proxy::Twemproxy,
    sql::{MySql, Postgres},
    topology::{Cluster, Sentinels},
};

use crate::{
    server::{Redis, join_all},
    shared::conformance::all_cases,
};

const DELETE: &str = "DELETE FROM no_repeat_keys";

async fn flush(nodes: &[Redis]) {
    join_all(nodes.iter().map(|node| node.try_run::<()>("FLUSHALL"))).await;
}

#[actix_web::test]
async fn sentinel_passes_all_cases() {
    let deployment = Sentinels::start("").await;
    all_cases(deployment.store(), async || flush(&deployment.nodes).await).await;
}

#[actix_web::test]
async fn cluster_passes_all_cases() {
    let cluster = Cluster::start("").await;
    all_cases(cluster.store(), async || flush(&cluster.nodes).await).await;
}

#[actix_web::test]
async fn twemproxy_passes_all_cases() {
    let proxy = Twemproxy::start().await;
    all_cases(proxy.store(), async || flush(&proxy.nodes).await).await;
}

#[actix_web::test]
async fn postgres_passes_all_cases() {
    let server = Postgres::start().await;
    let pool = sqlx::PgPool::connect_lazy(&server.url()).unwrap();
    all_cases(Store::from_pool(pool), async || {
        drop(server.run(DELETE).await)
    })
    .await;
}

#[actix_web::test]
async fn mysql_passes_all_cases() {
    let server = MySql::start().await;
    let pool = sqlx::MySqlPool::connect_lazy(&server.url()).unwrap();
    all_cases(Store::from_pool(pool), async || {
        drop(server.run(DELETE).await)
    })
    .await;
}

#[actix_web::test]
async fn sqlite_passes_all_cases() {
    let data_directory = tempfile::tempdir().unwrap();
    let url = format!(
        "sqlite://{}/keys.db?mode=rwc",
        data_directory.path().display()
    );
    let pool = sqlx::SqlitePool::connect(&url).await.unwrap();
    let run = async |sql| {
        sqlx::raw_sql(sql).execute(&pool).await.unwrap();
    };
    run("PRAGMA journal_mode = WAL").await;
    all_cases(Store::from_pool(pool.clone()), async || run(DELETE).await).await;
}
