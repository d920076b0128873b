//! A primary with replicas, where every link passes through a relay.

use futures_util::future::join_all;
use no_repeat_runtime::Store;

use super::{PRIMARY, cluster};
use crate::{redis::Redis, relay::Relay, wait_until};

/// What replaces a primary that has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    /// Nothing does.
    Single,
    /// Three sentinels do.
    Sentinel,
    /// A Cluster does. Two more primaries, without replicas, have two thirds of its slots.
    Cluster,
}

impl Topology {
    /// A store on a deployment of this kind.
    #[must_use]
    pub fn store(self, urls: &[String]) -> Store {
        let store = match self {
            Self::Single => Store::redis(&urls[0]),
            Self::Sentinel => Store::sentinel(urls, PRIMARY),
            Self::Cluster => Store::cluster(urls),
        };
        store.unwrap()
    }
}

/// A primary and its replicas. Each data node is known only by its relay's port.
pub struct Replicated {
    /// Its kind.
    pub topology: Topology,
    /// The data nodes: the first primary, its replicas, and then a Cluster's other primaries.
    pub nodes: Vec<Redis>,
    /// The relay in front of each.
    pub relays: Vec<Relay>,
    /// The sentinels, if it has any.
    pub sentinels: Vec<Redis>,
    /// How many nodes are that primary or its replicas.
    pub(super) member_count: usize,
    /// In a Cluster, the relay in front of each node's bus port.
    pub(super) buses: Vec<Relay>,
    /// In a Cluster, each node's id.
    pub(super) ids: Vec<String>,
}

impl Replicated {
    /// Starts it with this many replicas, and with `settings` on the data nodes.
    pub async fn start(topology: Topology, replicas: usize, settings: &str) -> Self {
        let member_count = 1 + replicas;
        let (count, settings) = match topology {
            Topology::Cluster => (member_count + 2, format!("{}{settings}", cluster::SETTINGS)),
            _ => (member_count, settings.into()),
        };
        let nodes = join_all((0..count).map(|_| Redis::with(&settings))).await;
        let mut deployment = Self {
            topology,
            relays: nodes.iter().map(|node| Relay::start(node.port)).collect(),
            nodes,
            sentinels: Vec::new(),
            member_count,
            buses: Vec::new(),
            ids: Vec::new(),
        };
        for (index, node) in deployment.nodes.iter().enumerate() {
            let port = deployment.relays[index].port;
            set_config(node, "replica-announce-port", port).await;
            // Sentinel ranks by priority first, so it may promote the replica that lags most.
            set_config(node, "replica-priority", 100 + index).await;
        }
        if topology == Topology::Cluster {
            deployment.form_cluster().await;
        } else {
            for replica in 1..member_count {
                deployment.follow(replica, 0).await;
            }
        }
        deployment.catch_up(0).await;
        if topology == Topology::Sentinel {
            let monitor = format!(
                "sentinel monitor {PRIMARY} 127.0.0.1 {} 2\n\
                 sentinel down-after-milliseconds {PRIMARY} 1500\n\
                 sentinel failover-timeout {PRIMARY} 3000\n",
                deployment.relays[0].port
            );
            deployment.sentinels = join_all([(); 3].map(|()| Redis::with(&monitor))).await;
        }
        deployment.wait_until_stable().await;
        deployment
    }

    async fn form_cluster(&mut self) {
        for (node, relay) in self.nodes.iter().zip(&self.relays) {
            let bus = Relay::start(node.port + 10_000);
            set_config(node, "cluster-announce-ip", "127.0.0.1").await;
            set_config(node, "cluster-announce-port", relay.port).await;
            set_config(node, "cluster-announce-bus-port", bus.port).await;
            // Otherwise a spare replica would move to one of the primaries that have none.
            set_config(node, "cluster-migration-barrier", 99).await;
            self.buses.push(bus);
            self.ids.push(node.run("CLUSTER MYID").await);
        }
        for (third, index) in [0, self.member_count, self.member_count + 1]
            .into_iter()
            .enumerate()
        {
            cluster::assign_slots(&self.nodes[index], third).await;
        }
        for (index, node) in self.nodes.iter().enumerate() {
            for (relay, bus) in self.relays.iter().zip(&self.buses).skip(index + 1) {
                let meet = format!("CLUSTER MEET 127.0.0.1 {} {}", relay.port, bus.port);
                node.run::<()>(&meet).await;
            }
        }
        let follow = format!("CLUSTER REPLICATE {}", self.ids[0]);
        for replica in &self.nodes[1..self.member_count] {
            let follows = async || replica.try_run::<()>(&follow).await.is_ok();
            wait_until("it knows its primary", follows).await;
        }
    }

    /// Makes a node a replica of `primary`, after a restart too. A Cluster does this by itself.
    pub async fn follow(&self, node: usize, primary: usize) {
        if self.topology != Topology::Cluster {
            let (node, port) = (&self.nodes[node], self.relays[primary].port);
            node.run::<()>(&format!("REPLICAOF 127.0.0.1 {port}")).await;
            node.run::<()>("CONFIG REWRITE").await;
        }
    }

    /// The indices of the nodes that should follow `primary`.
    #[must_use]
    pub fn replicas_of(&self, primary: usize) -> Vec<usize> {
        (0..self.member_count)
            .filter(|node| *node != primary)
            .collect()
    }

    /// The URLs that an app is given.
    #[must_use]
    pub fn urls(&self) -> Vec<String> {
        match self.topology {
            Topology::Single => vec![self.relays[0].url()],
            Topology::Sentinel => self.sentinels.iter().map(Redis::url).collect(),
            Topology::Cluster => self.relays.iter().map(Relay::url).collect(),
        }
    }

    /// A store on them.
    #[must_use]
    pub fn store(&self) -> Store {
        self.topology.store(&self.urls())
    }
}

/// Changes a setting, so that it also holds after a restart.
async fn set_config(node: &Redis, name: &str, value: impl std::fmt::Display) {
    node.run::<()>(&format!("CONFIG SET {name} {value}")).await;
    node.run::<()>("CONFIG REWRITE").await;
}
