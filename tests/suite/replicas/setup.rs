//! An app with every way to take a key, and requests whose keys go to the primary with replicas.

use actix_web::web;
use deadpool_redis::{Runtime, cluster, sentinel};
use no_repeat_tests::topology::{PRIMARY, Replicated, Topology};

use crate::server::*;

#[no_repeat_commit(expire = 120, key = user_id)]
async fn window(work: Work) -> HttpResponse {
    work.run().await
}

#[no_repeat_commit(mode = in_flight, key = user_id)]
async fn in_flight(work: Work) -> HttpResponse {
    work.run().await
}

#[no_repeat_commit(mode = replay)]
async fn replay(work: Work) -> HttpResponse {
    work.run().await
}

async fn lock(work: Work) -> HttpResponse {
    let guard = work.0.app_data::<NoRepeat>().unwrap();
    let name: String = header(&work.0, "x-user").unwrap();
    let lock = guard.try_lock(name, ms(60_000)).await.unwrap().unwrap();
    let response = work.run().await;
    lock.release().await.unwrap();
    response
}

pub fn start_server(guard: Builder) -> TestServer {
    TestServer::start(guard, |config: &mut ServiceConfig| {
        config
            .route("/window", web::to(window))
            .route("/in_flight", web::to(in_flight))
            .route("/replay", web::to(replay))
            .route("/lock", web::to(lock));
    })
}

/// A store on the deployment's URLs, and one on the app's own pool.
pub fn create_stores(deployment: &Replicated) -> [Store; 2] {
    let (urls, runtime) = (deployment.urls(), Some(Runtime::Tokio1));
    let pool = match deployment.topology {
        Topology::Single => {
            let config = deadpool_redis::Config::from_url(&urls[0]);
            Store::from_pool(config.create_pool(runtime).unwrap())
        }
        Topology::Sentinel => {
            let primary = sentinel::SentinelServerType::Master;
            let config = sentinel::Config::from_urls(urls, PRIMARY.into(), primary);
            Store::from_pool(config.create_pool(runtime).unwrap())
        }
        Topology::Cluster => {
            let config = cluster::Config::from_urls(urls);
            Store::from_pool(config.create_pool(runtime).unwrap())
        }
    };
    [deployment.store(), pool]
}

/// Whether `node` has a key that is not among these.
pub async fn has_new_key(node: &Redis, known: &[String]) -> bool {
    node.keys().await.iter().any(|key| !known.contains(key))
}

/// Requests to `path` whose keys are free and belong to the first node. In a Cluster, most keys
/// belong to primaries that have no replica.
pub async fn build_unclaimed_requests(
    deployment: &Replicated,
    path: &str,
    count: usize,
) -> Vec<Request> {
    let probe = start_server(builder(deployment.store()).wait_for_replicas(false));
    let (primary, mut requests, mut held) = (&deployment.nodes[0], Vec::new(), Vec::new());
    while requests.len() < count {
        let request = probe.post(path).header("x-user", fastrand::u64(..));
        let (request, known) = (request.header("idempotency-key", 1), primary.keys().await);
        held.push(probe.start_paused(&request).await);
        if has_new_key(primary, &known).await {
            requests.push(request);
        }
    }
    for connection in held {
        assert_eq!(probe.finish(connection).await, RAN);
    }
    primary.run::<()>("FLUSHALL").await;
    requests
}

/// How many log lines hold `text` and name this node. Other tests share the log.
pub fn count_log_lines(deployment: &Replicated, node: usize, text: &str) -> usize {
    let address = format!("127.0.0.1:{}", deployment.relays[node].port);
    find_log_lines(text).join("\n").matches(&address).count()
}
