//! Faults on the links of a replicated deployment. A relay identifies a client by its handshake.

use super::Replicated;
use crate::relay::Link;

/// A sentinel starts each connection by giving it a name like this.
const SENTINEL: &str = "sentinel-";

impl Replicated {
    /// Changes the links over which these replicas follow `primary`, and no others.
    pub fn set_replication(&self, primary: usize, replicas: &[usize], link: Link) {
        self.relays[primary].set_for_any(&self.build_handshake_markers(replicas), link);
    }

    /// Changes every link to and from a replica of `primary`.
    pub fn isolate_replica(&self, primary: usize, replica: usize, link: Link) {
        self.set_replication(primary, &[replica], link);
        self.relays[replica].set(link);
        self.set_bus_link(replica, link);
    }

    /// Changes the links between `primary` and all other servers. Apps still reach it.
    pub fn isolate_primary(&self, primary: usize, link: Link) {
        let mut markers = self.build_handshake_markers(&self.replicas_of(primary));
        markers.push(SENTINEL.into());
        self.relays[primary].set_for_any(&markers, link);
        self.set_bus_link(primary, link);
    }

    /// Makes every link healthy again.
    pub fn heal_partition(&self) {
        for relay in self.relays.iter().chain(&self.buses) {
            relay.set(Link::Healthy);
        }
    }

    fn build_handshake_markers(&self, replicas: &[usize]) -> Vec<String> {
        let ports = replicas.iter().map(|replica| self.relays[*replica].port);
        ports
            .map(|port| format!("listening-port\r\n$5\r\n{port}"))
            .collect()
    }

    /// Each message on a Cluster's bus starts with its sender's id.
    fn set_bus_link(&self, node: usize, link: Link) {
        for (index, bus) in self.buses.iter().enumerate() {
            bus.set_for(if index == node { "" } else { &self.ids[node] }, link);
        }
    }
}
