//! What the record means for one node.

use super::{Listing, Survey};
use crate::NodeName;

/// A node asks them in turn, so more would only make the message longer.
const MOST_PEERS: usize = 8;

/// One model that a node should hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order<'a> {
    pub name: &'a str,
    pub listing: &'a Listing,
    /// The size of its cache. With none, the node only offers the files.
    pub kv_tokens: Option<u64>,
    pub is_fetcher: bool,
    /// Where to copy the files from, in order of preference.
    pub peers: Vec<&'a NodeName>,
}

impl<'a> Survey<'a> {
    pub fn orders(&self, node: &NodeName) -> Vec<Order<'a>> {
        let order = |(name, listing): (&'a String, &'a Listing)| {
            let post = listing.posts.get(node).filter(|post| !post.is_fixed);
            (post.is_some() || listing.keepers.contains(node)).then(|| Order {
                name,
                listing,
                kv_tokens: post.map(|post| post.kv_tokens),
                is_fetcher: listing.fetcher.as_ref() == Some(node),
                peers: post.map_or(Vec::new(), |_| self.peers(node, name, listing)),
            })
        };
        self.stowage.models.iter().filter_map(order).collect()
    }

    fn peers(&self, node: &NodeName, name: &str, listing: &'a Listing) -> Vec<&'a NodeName> {
        let Some(taker) = self.hosts.get(node).filter(|host| !host.offers(name, listing)) else {
            return Vec::new();
        };
        let gives = |peer: &&NodeName| {
            let host = self.hosts.get(peer);
            host.is_some_and(|host| host.offers(name, listing) && taker.can_reach(host))
        };
        let mut peers: Vec<_> = listing.parties().filter(gives).collect();
        // Each begins with the next after itself, so that they do not all ask one.
        peers.sort_by_key(|peer| (*peer < node, *peer));
        peers.dedup();
        peers.truncate(MOST_PEERS);
        peers
    }
}
