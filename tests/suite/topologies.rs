//! Ways to reach a Redis: pools, Unix sockets, ACL users and TLS.

use deadpool_redis::{Runtime, sentinel};
use no_repeat_tests::{
    process::free_port,
    topology::{Cluster, PRIMARY, Sentinels},
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::server::*;

/// The minimal permissions, as docs/redis.md gives them.
const ACL_PERMISSIONS: &str =
    "~no_repeat:* +evalsha +eval +set +get +getrange +strlen +pttl +pexpire +del +info +wait";

/// Uses every command of the script.
pub async fn assert_guards(store: Store) {
    let server = TestServer::start(builder(store).lease(ms(600)), guarded!(mode = replay));
    for checked in join_all((0..5).map(|_| server.guard.check())).await {
        checked.unwrap();
    }
    let request = server.from(fastrand::u64(..));
    let first = server.start_paused(&request).await;
    sleep(ms(800)).await;
    expect!(request => IN_PROGRESS);
    assert_eq!(server.finish(first).await, RAN);
    expect!(request => REPLAYED);
    assert_eq!(server.run_count(), 1);
}

pub async fn check_error(store: Store) -> String {
    builder(store)
        .build()
        .check()
        .await
        .unwrap_err()
        .to_string()
}

fn add_credentials(url: &str, credentials: &str) -> String {
    url.replace("//", &format!("//{credentials}@"))
}

#[actix_web::test]
async fn apps_pool_is_neither_drained_nor_waited_for() {
    let redis = Redis::start().await;
    let config = deadpool_redis::Config::from_url(redis.url());
    let pool = config.builder().unwrap().max_size(1).build().unwrap();
    let _the_only_one = pool.get().await.unwrap();
    assert_guards(Store::from_pool(pool.clone())).await;
    assert_eq!(pool.status().size, 1);
}

#[actix_web::test]
async fn unix_socket_and_resp3_work() {
    let redis = Redis::with("unixsocket redis.sock").await;
    let socket = redis.data_directory().join("redis.sock");
    wait_until("the socket is there", async || socket.exists()).await;
    assert_guards(Store::redis(format!("unix://{}", socket.display())).unwrap()).await;
    assert_guards(Store::redis(format!("{}/2?protocol=resp3", redis.url())).unwrap()).await;
}

#[actix_web::test]
async fn documented_permissions_are_enough_and_no_error_shows_a_password() {
    assert!(include_str!("../../docs/redis.md").contains(ACL_PERMISSIONS));
    let user = format!("user app on >s3cret {ACL_PERMISSIONS}");
    let redis = Redis::with(&user).await;
    let store = Store::redis(add_credentials(&redis.url(), "app:s3cret")).unwrap();
    assert!(!format!("{store:?}").contains("s3cret"));
    assert_guards(store).await;

    let error =
        check_error(Store::redis(add_credentials(&redis.url(), "app:wr0ng")).unwrap()).await;
    assert!(
        error.to_lowercase().contains("password") && !error.contains("wr0ng"),
        "{error}"
    );
    assert!(
        !Store::redis("http://app:s3cret@host")
            .unwrap_err()
            .to_string()
            .contains("s3cret")
    );

    let deployment = Sentinels::start(&user).await;
    let urls = deployment
        .urls()
        .into_iter()
        .map(|url| add_credentials(&url, "app:s3cret"));
    assert_guards(Store::sentinel(urls, PRIMARY).unwrap()).await;

    let pool = || {
        let node = deadpool_redis::RedisConnectionInfo {
            username: Some("app".into()),
            password: Some("s3cret".into()),
            ..Default::default()
        };
        let node = sentinel::SentinelNodeConnectionInfo {
            tls_mode: None,
            redis_connection_info: Some(node),
        };
        sentinel_pool(&deployment, Some(node))
    };
    deployment.nodes[0]
        .run::<()>("ACL SETUSER app +role -info")
        .await;
    assert!(
        check_error(pool()).await.contains("info"),
        "it could not follow a failover"
    );
    deployment.nodes[0].run::<()>("ACL SETUSER app +info").await;
    assert_guards(pool()).await;

    let cluster = Cluster::start(&format!(
        "{user} +cluster|slots +cluster|nodes +asking +ping"
    ))
    .await;
    let urls = cluster
        .urls()
        .into_iter()
        .map(|url| add_credentials(&url, "app:s3cret"));
    assert_guards(Store::cluster(urls).unwrap()).await;
}

#[actix_web::test]
async fn tls_takes_a_private_ca_and_a_client_certificate() {
    let data_directory = tempfile::tempdir().unwrap();
    let write = |name: &str, pem: String| {
        std::fs::write(data_directory.path().join(name), pem).unwrap();
        data_directory.path().join(name).display().to_string()
    };
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let cert = write("cert", leaf.signed_by(&key, &authority).unwrap().pem());
    let (ca, key) = (
        write("ca", authority.pem()),
        write("key", key.serialize_pem()),
    );
    let files = format!("tls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n");
    let url = |port| {
        format!("rediss://127.0.0.1:{port}?ssl_ca_certs={ca}&ssl_certfile={cert}&ssl_keyfile={key}")
    };

    let port = free_port();
    let _redis = Redis::with(&format!("{files}tls-port {port}")).await;
    assert_guards(Store::redis(url(port)).unwrap()).await;
    let error = check_error(Store::redis(format!("rediss://127.0.0.1:{port}")).unwrap()).await;
    assert!(error.contains("certificate"), "{error}");

    let sentinel_port = free_port();
    let monitor = format!("sentinel monitor {PRIMARY} 127.0.0.1 {port} 1\ntls-replication yes\n");
    let _sentinel = Redis::with(&format!("{monitor}{files}tls-port {sentinel_port}")).await;
    assert_guards(Store::sentinel([url(sentinel_port)], PRIMARY).unwrap()).await;

    let port = free_port();
    let node = Redis::with(&format!(
        "{files}tls-port {port}\ntls-cluster yes\n{ONE_NODE}"
    ))
    .await;
    assign_all_slots(&node).await;
    assert_guards(Store::cluster([url(port)]).unwrap()).await;
}

const ONE_NODE: &str = "cluster-enabled yes\ncluster-announce-ip 127.0.0.1";

async fn assign_all_slots(node: &Redis) {
    let slots: Vec<_> = (0..16384).collect();
    node.query::<()>(redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots))
        .await
        .unwrap();
    wait_until("it is up", async || {
        node.run::<String>("CLUSTER INFO")
            .await
            .contains("state:ok")
    })
    .await;
}

/// A sharded Redis behind one address: a call may name keys of one slot only.
pub async fn start_sharded_node() -> Redis {
    let node = Redis::with(ONE_NODE).await;
    assign_all_slots(&node).await;
    node
}

pub fn sentinel_pool(
    deployment: &Sentinels,
    node: Option<sentinel::SentinelNodeConnectionInfo>,
) -> Store {
    let primary = sentinel::SentinelServerType::Master;
    let config = sentinel::Config::from_urls(deployment.urls(), PRIMARY.into(), primary);
    let pool = config
        .with_node_connection_info(node)
        .create_pool(Some(Runtime::Tokio1));
    Store::from_pool(pool.unwrap())
}
