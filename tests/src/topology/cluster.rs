//! A Cluster whose nodes reach each other directly.

use futures_util::future::join_all;
use no_repeat_runtime::Store;

use crate::{redis::Redis, wait_until};

pub(super) const SETTINGS: &str = "cluster-enabled yes\ncluster-node-timeout 1500\n";

/// Three primaries, with a third of the slots each.
pub struct Cluster {
    /// The primaries, then any replica.
    pub nodes: Vec<Redis>,
    settings: String,
}

impl Cluster {
    /// Starts it, with `settings` on each node.
    pub async fn start(settings: &str) -> Self {
        let settings = format!("{SETTINGS}{settings}");
        let nodes = join_all([(); 3].map(|()| Redis::with(&settings))).await;
        for (third, node) in nodes.iter().enumerate() {
            assign_slots(node, third).await;
        }
        let cluster = Self { nodes, settings };
        cluster.join_nodes().await;
        cluster
    }

    /// Adds a replica of the first node.
    pub async fn add_replica(&mut self) {
        self.nodes.push(Redis::with(&self.settings).await);
        self.join_nodes().await;
        let (replica, primary) = (&self.nodes[3], self.id(0).await);
        let follow = format!("CLUSTER REPLICATE {primary}");
        wait_until("it knows its primary", async || {
            replica.try_run::<()>(&follow).await.is_ok()
        })
        .await;
        // Only a replica that has replicated something is promoted.
        self.nodes[0].run::<()>("PUBLISH hello hello").await;
        wait_until("it follows", async || replica.is_following().await).await;
        for node in &self.nodes {
            let knows = async || node.run::<String>("CLUSTER NODES").await.contains("slave");
            wait_until("all know the replica", knows).await;
        }
    }

    async fn join_nodes(&self) {
        for node in &self.nodes {
            for other in self.nodes.iter().filter(|other| other.port > node.port) {
                node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", other.port))
                    .await;
            }
        }
        for node in &self.nodes {
            let is_up = async || {
                node.run::<String>("CLUSTER INFO")
                    .await
                    .contains("state:ok")
            };
            wait_until("the cluster is up", is_up).await;
        }
    }

    /// A node's id.
    pub async fn id(&self, index: usize) -> String {
        self.nodes[index].run("CLUSTER MYID").await
    }

    /// The nodes' URLs.
    #[must_use]
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Redis::url).collect()
    }

    /// A store on it.
    #[must_use]
    pub fn store(&self) -> Store {
        Store::cluster(self.urls()).unwrap()
    }
}

/// Gives a new node the first, second or last third of the slots.
pub(super) async fn assign_slots(node: &Redis, third: usize) {
    let slots: Vec<_> = (third * 16384 / 3..(third + 1) * 16384 / 3).collect();
    let mut add = redis::cmd("CLUSTER");
    node.query::<()>(add.arg("ADDSLOTS").arg(slots))
        .await
        .unwrap();
    node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", third + 1))
        .await;
}
