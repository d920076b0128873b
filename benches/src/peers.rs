//! The peers, each with a connection per worker where its API allows that, and guards by hand.

use std::convert::Infallible;

use actix_web::{HttpRequest, HttpResponse, web};
use deadpool_redis::Pool;
use idempotent::{
    CachedResponse, IdempotencyEntry,
    entry::ExistingEntry,
    fingerprint::{DefaultFingerprintStrategy, FingerprintStrategy},
    store::{IdempotencyStore, InsertResult, valkey::ValkeyStore},
};
use redis::{
    Script, aio::MultiplexedConnection, cluster::ClusterClient, cluster_async::ClusterConnection,
};
use rslock::LockManager;

use crate::server::{BODY, TTL, bare, get_key};

const RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end";
const STORE: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('SET', KEYS[1], ARGV[2], 'PX', 10000) end";

#[derive(Clone)]
pub struct Shared {
    url: String,
    is_cluster: bool,
    pool: Pool,
    rslock: LockManager,
}

impl Shared {
    pub fn new(url: &str, is_cluster: bool) -> Self {
        let pool = deadpool_redis::Config::from_url(url).builder().unwrap();
        Self {
            url: url.into(),
            is_cluster,
            rslock: lock_manager(url, is_cluster),
            pool: pool.max_size(64).build().unwrap(),
        }
    }
}

pub struct Worker {
    pool: Pool,
    connection: MultiplexedConnection,
    cluster: Option<ClusterConnection>,
    release: Script,
    store: Script,
    /// This worker's own, and the one that all share.
    rslock: [LockManager; 2],
    idempotent: ValkeyStore,
    kit: idempotency_kit::RedisStore,
}

impl Worker {
    pub async fn new(shared: Shared) -> Result<Self, Box<dyn std::error::Error>> {
        let (url, client) = (&*shared.url, redis::Client::open(&*shared.url)?);
        let kit = redis_27::aio::ConnectionManager::new(redis_27::Client::open(url)?).await?;
        Ok(Self {
            pool: shared.pool,
            cluster: match shared.is_cluster {
                true => Some(ClusterClient::new([url])?.get_async_connection().await?),
                false => None,
            },
            connection: client.get_multiplexed_async_connection().await?,
            release: Script::new(RELEASE),
            store: Script::new(STORE),
            rslock: [lock_manager(url, shared.is_cluster), shared.rslock],
            idempotent: ValkeyStore::with_client(client).try_build().await?,
            kit: idempotency_kit::RedisStore::new(kit),
        })
    }
}

pub fn lock_manager(url: &str, is_cluster: bool) -> LockManager {
    let mut manager = match is_cluster {
        true => LockManager::new_cluster(vec![url]).unwrap(),
        false => LockManager::new(vec![url]),
    };
    manager.set_retry(1, TTL);
    manager
}

type Peers = web::Data<Worker>;

pub fn routes(config: &mut web::ServiceConfig) {
    config
        .route("/window/rslock", web::post().to(rslock::<false, 0>))
        .route("/window/rslock-shared", web::post().to(rslock::<false, 1>))
        .route("/in_flight/rslock", web::post().to(rslock::<true, 0>))
        .route(
            "/in_flight/rslock-shared",
            web::post().to(rslock::<true, 1>),
        )
        .route("/replay/idempotency-kit", web::post().to(kit))
        .route("/replay/idempotent", web::post().to(idempotent))
        .route("/window/by-hand", web::post().to(by_hand::<false>))
        .route("/in_flight/by-hand", web::post().to(by_hand::<true>))
        .route("/replay/by-hand", web::post().to(replay_by_hand))
        .route("/window/cluster-client", web::post().to(on_cluster))
        .route("/window/pool-and-wait", web::post().to(pooled::<true, 'w'>))
        .route(
            "/in_flight/pool-and-wait",
            web::post().to(pooled::<true, 'i'>),
        )
        .route("/replay/pool-and-wait", web::post().to(pooled::<true, 'r'>))
        .route("/storm/rslock", web::post().to(slow_with_rslock))
        .route("/window/pool-of-64", web::post().to(pooled::<false, 'w'>));
}

fn build_refusal() -> HttpResponse {
    HttpResponse::Conflict().finish()
}

fn set_nx(key: &str, token: u64) -> redis::Cmd {
    redis::cmd("SET")
        .arg((key, token, "NX", "PX", 10_000))
        .take()
}

/// `MODE` is the first letter of the mode.
async fn pooled<const WAITS: bool, const MODE: char>(
    request: HttpRequest,
    peers: Peers,
) -> HttpResponse {
    let (mut connection, mut commands) = (peers.pool.get().await.unwrap(), redis::pipe());
    commands.add_command(set_nx(get_key(&request), 1));
    if WAITS {
        commands.cmd("WAIT").arg((1, 1000)).ignore();
    }
    let (won,): (bool,) = commands.query_async(&mut connection).await.unwrap();
    drop(connection);
    if !won {
        return build_refusal();
    }
    let response = bare().await;
    if MODE != 'w' {
        let script = if MODE == 'i' {
            &peers.release
        } else {
            &peers.store
        };
        let mut connection = peers.pool.get().await.unwrap();
        script
            .key(get_key(&request))
            .arg((1, BODY))
            .invoke_async::<()>(&mut connection)
            .await
            .unwrap();
    }
    response
}

async fn slow_with_rslock(request: HttpRequest, peers: Peers) -> HttpResponse {
    let Ok(lock) = peers.rslock[0].lock(get_key(&request), TTL).await else {
        return build_refusal();
    };
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    peers.rslock[0].unlock(&lock).await;
    bare().await
}

async fn on_cluster(request: HttpRequest, peers: Peers) -> HttpResponse {
    let mut connection = peers.cluster.clone().unwrap();
    let won: bool = set_nx(get_key(&request), 1)
        .query_async(&mut connection)
        .await
        .unwrap();
    if won { bare().await } else { build_refusal() }
}

async fn by_hand<const RELEASES: bool>(request: HttpRequest, peers: Peers) -> HttpResponse {
    let (key, token, mut connection) = (
        get_key(&request),
        fastrand::u64(..),
        peers.connection.clone(),
    );
    if !set_nx(key, token)
        .query_async::<bool>(&mut connection)
        .await
        .unwrap()
    {
        return build_refusal();
    }
    let response = bare().await;
    if RELEASES {
        peers
            .release
            .key(key)
            .arg(token)
            .invoke_async::<()>(&mut connection)
            .await
            .unwrap();
    }
    response
}

async fn replay_by_hand(request: HttpRequest, peers: Peers) -> HttpResponse {
    let (key, token, mut connection) = (
        get_key(&request),
        fastrand::u64(..),
        peers.connection.clone(),
    );
    let first: Option<Vec<u8>> = set_nx(key, token)
        .arg("GET")
        .query_async(&mut connection)
        .await
        .unwrap();
    match first {
        Some(body) if body.starts_with(b"{") => HttpResponse::Created().body(body),
        Some(_) => build_refusal(),
        None => {
            let response = bare().await;
            peers
                .store
                .key(key)
                .arg((token, BODY))
                .invoke_async::<()>(&mut connection)
                .await
                .unwrap();
            response
        }
    }
}

async fn rslock<const RELEASES: bool, const MANAGER: usize>(
    request: HttpRequest,
    peers: Peers,
) -> HttpResponse {
    let Ok(lock) = peers.rslock[MANAGER].lock(get_key(&request), TTL).await else {
        return build_refusal();
    };
    let response = bare().await;
    if RELEASES {
        peers.rslock[MANAGER].unlock(&lock).await;
    }
    response
}

async fn idempotent(request: HttpRequest, peers: Peers) -> HttpResponse {
    let key = idempotent::IdempotencyKey::new(get_key(&request)).unwrap();
    let entry = IdempotencyEntry::new(
        DefaultFingerprintStrategy.compute(&request.path().into(), b""),
        TTL,
    );
    match peers
        .idempotent
        .try_insert(&key, entry.clone())
        .await
        .unwrap()
    {
        InsertResult::Claimed { fencing_token } => {
            let response = bare().await;
            let entry = entry.complete(
                CachedResponse::new(201, Default::default(), BODY.into()),
                TTL,
            );
            peers
                .idempotent
                .complete(&key, entry, fencing_token)
                .await
                .unwrap();
            response
        }
        InsertResult::Exists(ExistingEntry::Completed(first)) => {
            HttpResponse::Created().body(first.into_response().body)
        }
        InsertResult::Exists(_) => build_refusal(),
    }
}

async fn kit(request: HttpRequest, peers: Peers) -> HttpResponse {
    let key =
        idempotency_kit::IdempotencyKey::derive("orders", get_key(&request).as_bytes()).unwrap();
    let work = async || Ok::<_, Infallible>(BODY.into());
    match idempotency_kit::IdempotencyExecutor::execute(&peers.kit, &key, TTL, work).await {
        Ok(body) => HttpResponse::Created().body(body),
        Err(_) => build_refusal(),
    }
}
