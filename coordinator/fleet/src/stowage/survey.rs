//! Whether a node could take a model, and how a model stands. None of it needs the time, so any
//! coordinator can tell the operator.

use std::collections::BTreeMap;

use super::{Bytes, Condition, Host, Hosts, Listing, Need, Post, Stage, Stowage};
use crate::{Hold, NodeName};

/// The most whole contexts that a replica's cache is given.
const MOST_CONTEXTS: u64 = 8;
/// A model that has failed on this many nodes beyond its replicas is at fault itself, and is not
/// carried on to the rest of the fleet.
const SPARE_TRIES: usize = 2;

#[derive(Clone, Copy)]
pub struct Survey<'a> {
    pub stowage: &'a Stowage,
    pub hosts: &'a Hosts,
}

/// Why a node does not get a model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PassedOver {
    #[error("it is lost")]
    Lost,
    #[error("it is drained")]
    Drained,
    #[error("it is quarantined")]
    Quarantined,
    #[error("it lacks the label {key}={value}")]
    Label { key: String, value: String },
    #[error("its command line gives that name to other files")]
    NameTaken,
    #[error("its version cannot be given models: upgrade it")]
    TooOld,
    #[error("it is still starting")]
    Starting,
    #[error("it takes no further model: {0}")]
    Closed(String),
    #[error(
        "it has {free} of memory free, and the model needs {} (weights {}, cache {} for {} tokens, \
         scratch {})", need.total(), need.weights, need.kv, need.kv_tokens, need.scratch
    )]
    Memory { need: Need, free: Bytes },
    #[error("it has {free} of disk free, and the files take {need}")]
    Disk { need: Bytes, free: Bytes },
    #[error("no node that it can reach has the files: those that do are lost, or on loopback")]
    NoSource,
    #[error("the model has failed on {0} nodes, so no other is tried")]
    FailsEverywhere(usize),
    #[error("it has room, and other nodes came first")]
    NotNeeded,
}

/// A post that a node could take, and what speaks for the node.
pub(super) struct Offer {
    pub post: Post,
    pub is_gpu: bool,
    pub has_files: bool,
    pub memory_free: Bytes,
}

impl Survey<'_> {
    /// A reason for each node that has no post for the model.
    pub fn passed_over(&self, name: &str, listing: &Listing) -> BTreeMap<NodeName, PassedOver> {
        let reason = |offer: Result<_, _>| offer.err().unwrap_or(PassedOver::NotNeeded);
        self.offers(name, listing).map(|(node, offer)| (node.clone(), reason(offer))).collect()
    }

    pub fn serving(&self, name: &str, listing: &Listing) -> usize {
        self.posted(listing).filter(|(_, host)| host.serves(name, listing)).count()
    }

    /// Whether a model that is short of replicas will get more with no help from the operator.
    pub fn is_on_its_way(&self, name: &str, listing: &Listing) -> bool {
        let is_coming = |host: &Host| match host.holding(name, listing).map(|it| it.stage) {
            _ if !host.is_in_service() => false,
            Some(Stage::Failed) => false,
            Some(Stage::Waiting) => self.has_source(name, listing, host),
            _ => host.condition(name, listing).is_none_or(|it| it == Condition::Loading),
        };
        listing.standing().any(|node| !self.hosts.contains_key(node))
            || self.posted(listing).any(|(_, host)| is_coming(host))
            || self.offers(name, listing).any(|(_, offer)| offer.is_ok())
    }

    /// Whether there is somewhere for `taker` to get the files from, or soon will be.
    pub fn has_source(&self, name: &str, listing: &Listing, taker: &Host) -> bool {
        let stage = |node| self.hosts.get(node)?.holding(name, listing).map(|it| it.stage);
        let is_giving = |(node, host): (&NodeName, &Host)| {
            let is_reading = listing.keepers.contains(node)
                && host.holding(name, listing).is_none_or(|it| it.stage == Stage::Verifying);
            let has_them = host.offers(name, listing) || host.stored.contains(&listing.files.id);
            host.is_linked && taker.can_reach(host) && (is_reading || has_them)
        };
        let hub_is_failing = listing.fetcher.as_ref().and_then(stage) == Some(Stage::Failed);
        listing.files.hub.is_some() && !hub_is_failing || self.hosts.iter().any(is_giving)
    }

    /// The nodes with a post for it that this coordinator has heard from.
    pub(super) fn posted<'a>(
        &'a self,
        listing: &'a Listing,
    ) -> impl Iterator<Item = (&'a NodeName, &'a Host)> {
        listing.posts.keys().filter_map(|node| self.hosts.get_key_value(node))
    }

    pub(super) fn offers<'a>(
        &'a self,
        name: &'a str,
        listing: &'a Listing,
    ) -> impl Iterator<Item = (&'a NodeName, Result<Offer, PassedOver>)> {
        let failures = self.posted(listing).filter(|(_, it)| it.has_failed(name, listing)).count();
        let is_hopeless = failures >= listing.replicas as usize + SPARE_TRIES;
        let free = self.hosts.iter().filter(|(node, _)| !listing.posts.contains_key(node));
        free.map(move |(node, host)| match self.offer(name, listing, node, host) {
            Ok(_) if is_hopeless => (node, Err(PassedOver::FailsEverywhere(failures))),
            offer => (node, offer),
        })
    }

    fn offer(
        &self,
        name: &str,
        listing: &Listing,
        node: &NodeName,
        host: &Host,
    ) -> Result<Offer, PassedOver> {
        check_standing(host, listing)?;
        if let Some(fixture) = host.fixture(name) {
            let post = Post { is_fixed: true, ..Post::default() };
            return match host.replica(name, listing) {
                Some(_) => Ok(Offer { post, is_gpu: true, has_files: true, memory_free: Bytes(0) }),
                None if fixture.content.is_empty() => Err(PassedOver::Starting),
                None => Err(PassedOver::NameTaken),
            };
        }
        let unmeasured = if host.takes_models { PassedOver::Starting } else { PassedOver::TooOld };
        let room = host.room.as_ref().ok_or(unmeasured)?;
        if let Some(why) = &room.closed {
            return Err(PassedOver::Closed(why.clone()));
        }

        let (memory, disk) = self.promised(node, host, room.is_gpu);
        let (memory_free, disk_free) = (room.memory_free.less(memory), room.disk_free.less(disk));
        let context = u64::from(listing.context);
        let need = |contexts| listing.files.footprint.need(room.is_gpu, contexts * context);
        if need(1).total() > memory_free {
            return Err(PassedOver::Memory { need: need(1), free: memory_free });
        }
        let has_files = has_files(node, host, name, listing);
        if !has_files && listing.files.bytes() > disk_free {
            return Err(PassedOver::Disk { need: listing.files.bytes(), free: disk_free });
        }
        if !has_files && listing.files.hub.is_none() && !self.has_source(name, listing, host) {
            return Err(PassedOver::NoSource);
        }
        // Half of what is left stays for the next model.
        let budget = memory_free.less(Bytes(memory_free.less(need(1).total()).0 / 2));
        let fitting = (1..=MOST_CONTEXTS).rev().map(need).find(|need| need.total() <= budget);
        let post =
            Post { kv_tokens: fitting.map_or(context, |it| it.kv_tokens), ..Post::default() };
        Ok(Offer { post, is_gpu: room.is_gpu, has_files, memory_free })
    }

    /// The memory and the disk that a node's posts will take and that it still reports as free.
    fn promised(&self, node: &NodeName, host: &Host, is_gpu: bool) -> (Bytes, Bytes) {
        let (mut memory, mut disk) = (Vec::new(), Vec::new());
        for (name, listing) in &self.stowage.models {
            let Some(post) = listing.posts.get(node).filter(|post| !post.is_fixed) else {
                continue;
            };
            let holding = host.holding(name, listing);
            if holding.is_none_or(|holding| holding.memory == Bytes(0)) {
                memory.push(listing.files.footprint.need(is_gpu, post.kv_tokens).total());
            }
            if !has_files(node, host, name, listing) {
                disk.push(listing.files.bytes().less(holding.map_or(Bytes(0), |it| it.done)));
            }
        }
        (memory.into_iter().sum(), disk.into_iter().sum())
    }
}

fn check_standing(host: &Host, listing: &Listing) -> Result<(), PassedOver> {
    if let Some((key, value)) = host.lacks(listing) {
        return Err(PassedOver::Label { key: key.clone(), value: value.clone() });
    }
    // Its models share one device, so it gets no more while any of them is out.
    let is_unwell = host.tenants.values().any(|it| it.condition == Condition::Quarantined);
    match host.hold {
        _ if !host.is_linked => Err(PassedOver::Lost),
        Some(Hold::Drain) => Err(PassedOver::Drained),
        Some(Hold::Quarantine) => Err(PassedOver::Quarantined),
        None if is_unwell => Err(PassedOver::Quarantined),
        None => Ok(()),
    }
}

fn has_files(node: &NodeName, host: &Host, name: &str, listing: &Listing) -> bool {
    listing.keepers.contains(node)
        || host.stored.contains(&listing.files.id)
        || host.offers(name, listing)
}
