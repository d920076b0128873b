//! Finds the primary of a replicated deployment, and triggers failovers.

use std::collections::HashMap;

use super::{PRIMARY, Replicated, Topology};
use crate::{redis::Redis, wait_until};

type Fields = HashMap<String, String>;

impl Replicated {
    /// The index of the primary, as the first sentinel or the Cluster's last node sees it.
    pub async fn primary(&self) -> usize {
        let port = match self.topology {
            Topology::Single => return 0,
            Topology::Sentinel => {
                let command = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {PRIMARY}");
                self.sentinels[0].run::<(String, u16)>(&command).await.1
            }
            Topology::Cluster => {
                // The slot has no owner until the node has heard of the first primary, and again
                // when it hears that one has stepped down before it hears of the successor.
                let mut port = None;
                wait_until("the first slot has an owner", async || {
                    let nodes: String = self.nodes.last().unwrap().run("CLUSTER NODES").await;
                    let owner = nodes.lines().find(|line| line.contains(" 0-"));
                    port = owner.map(|line| line.split([':', '@']).nth(1).unwrap().parse());
                    port.is_some()
                })
                .await;
                port.unwrap().unwrap()
            }
        };
        let mut relays = self.relays.iter();
        relays.position(|relay| relay.port == port).unwrap()
    }

    /// Waits until another node than `old` is the primary, and returns its index.
    pub async fn successor_of(&self, old: usize) -> usize {
        wait_until("a replica is promoted", async || {
            self.primary().await != old
        })
        .await;
        self.primary().await
    }

    /// Asks for a planned failover, and waits until there is a new primary.
    pub async fn fail_over(&self) {
        let old = self.primary().await;
        let (node, command) = match self.topology {
            Topology::Single => panic!("nothing replaces a single primary"),
            Topology::Sentinel => (&self.sentinels[0], format!("SENTINEL FAILOVER {PRIMARY}")),
            Topology::Cluster => {
                let next = &self.nodes[(old + 1) % self.member_count];
                (next, "CLUSTER FAILOVER".into())
            }
        };
        let accepted = async || node.try_run::<()>(&command).await.is_ok();
        wait_until("the failover starts", accepted).await;
        self.successor_of(old).await;
    }

    /// Waits until every replica follows `primary`, and has all that was written until now.
    pub async fn catch_up(&self, primary: usize) {
        let (node, port) = (&self.nodes[primary], self.relays[primary].port);
        for replica in self.replicas_of(primary) {
            let online = format!("port={},state=online", self.relays[replica].port);
            let replica = &self.nodes[replica];
            wait_until("the replica follows", async || {
                let info: String = node.run("INFO replication").await;
                info.contains(&online)
                    && replica.is_following().await
                    && replica.read_statistic("master_port:").await == u64::from(port)
            })
            .await;
            // A Cluster promotes only a replica that has replicated something.
            node.run::<()>("PUBLISH hello hello").await;
            let written = node.read_statistic("master_repl_offset:").await;
            wait_until("the replica has caught up", async || {
                replica.read_statistic("slave_repl_offset:").await >= written
            })
            .await;
        }
    }

    /// Waits until all agree on the primary, and each of its replicas could take over.
    pub async fn wait_until_stable(&self) {
        wait_until("all agree on the primary", async || {
            let primary = self.primary().await;
            let mut agree = true;
            for sentinel in &self.sentinels {
                agree &= self.is_sentinel_stable(sentinel, primary).await;
            }
            if self.topology == Topology::Cluster {
                for node in &self.nodes {
                    agree &= self.is_cluster_node_stable(node, primary).await;
                }
            }
            agree
        })
        .await;
        self.catch_up(self.primary().await).await;
    }

    async fn is_sentinel_stable(&self, sentinel: &Redis, primary: usize) -> bool {
        let state: Fields = sentinel.run(&format!("SENTINEL MASTER {PRIMARY}")).await;
        let replicas: Vec<Fields> = sentinel.run(&format!("SENTINEL REPLICAS {PRIMARY}")).await;
        let healthy = replicas.iter().filter(|each| each["flags"] == "slave");
        (state["flags"] == "master" && state["num-other-sentinels"] == "2")
            && state["port"] == self.relays[primary].port.to_string()
            && healthy.count() == self.member_count - 1
    }

    async fn is_cluster_node_stable(&self, node: &Redis, primary: usize) -> bool {
        let info = node.try_run::<String>("CLUSTER INFO").await;
        let nodes = node.try_run::<String>("CLUSTER NODES").await;
        let follows = format!("slave {}", self.ids[primary]);
        info.is_ok_and(|info| info.contains("state:ok"))
            && nodes.is_ok_and(|nodes| {
                nodes.matches(&follows).count() == self.member_count - 1
                    && !nodes.contains("master,fail")
            })
    }
}
