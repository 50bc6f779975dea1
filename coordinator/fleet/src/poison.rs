//! Keeps a request that kills engines from going round the fleet, however often it is sent.
//!
//! A prompt is *unproven* until a copy of it has got further than any fault has struck. The nodes
//! that an unproven prompt is on and the faults that it has been caught in are together at most
//! two. After that, one copy at a time runs alone, where a fault costs least. Only a node's
//! experiment can convict it. A fingerprint says something of users' text, so none is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::{Fleet, NoPlace, NodeName};

const MOST_EXPOSED: usize = 2;
/// The first safe plan has only the likeliest kernel off, and the second has all of them off.
const MOST_FAULTS_ALONE: usize = 2;
/// A fault takes with it the tokens of the steps that were queued.
const DEPTH_MARGIN: u32 = 8;
const MOST_REQUEST_IDS: usize = 4096;
const STRIKE_TIME: Duration = Duration::from_secs(20 * 60);
pub const BAN_TIME: Duration = Duration::from_secs(60 * 60);

/// A hash of a model and a prompt. It leaves out the seed, which is drawn afresh for each copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint(pub u128);

#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub fingerprint: Fingerprint,
    /// The same for all of a request's choices.
    pub request_id: &'a str,
}

/// A request's part in an engine's fault.
#[derive(Clone, Debug)]
pub struct Caught {
    pub node: NodeName,
    /// Tells one of the node's faults from another.
    pub fault: u64,
    /// The length of its answer by then.
    pub generated: u32,
    pub was_alone: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Cases(BTreeMap<Fingerprint, Case>);

#[derive(Debug, Default)]
struct Case {
    strikes: Vec<(Caught, Duration)>,
    /// Those that were caught, since a verdict names a request.
    request_ids: BTreeSet<String>,
    is_proven: bool,
    /// Where copies are running.
    sites: Vec<(NodeName, Weak<()>)>,
    /// The request that is running alone.
    turn: Option<(String, Weak<()>)>,
    banned_until: Option<Duration>,
}

/// Where a request may go.
pub(crate) enum Leave {
    Anywhere,
    /// Only where its copies are.
    Among(Vec<NodeName>),
    /// With the nodes that it was caught on, the latest first.
    Alone(Vec<NodeName>),
}

/// A copy's presence on a node, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Presence(#[expect(dead_code, reason = "only its count is read")] Arc<()>);

impl Fleet {
    pub fn catch(&mut self, who: Identity<'_>, caught: Caught) {
        let case = self.cases.0.entry(who.fingerprint).or_default();
        case.is_proven = false;
        if case.request_ids.len() < MOST_REQUEST_IDS {
            case.request_ids.insert(who.request_id.into());
        }
        let is_same = |known: &Caught| (&known.node, known.fault) == (&caught.node, caught.fault);
        if !case.strikes.iter().any(|(known, _)| is_same(known)) {
            case.sites.retain(|(node, _)| *node != caught.node);
            case.strikes.push((caught, self.now));
        }
    }

    /// Hears that a copy has an answer of some length so far, or `None` for a whole one.
    pub fn vouch(&mut self, fingerprint: Fingerprint, generated: Option<u32>) {
        if let Some(case) = self.cases.0.get_mut(&fingerprint)
            && generated.is_none_or(|generated| generated >= case.proof_at())
        {
            case.is_proven = true;
            case.strikes.clear();
        }
    }

    pub(crate) fn leave_for(&self, who: Identity<'_>) -> Result<Leave, NoPlace> {
        let Some(case) = self.cases.0.get(&who.fingerprint) else { return Ok(Leave::Anywhere) };
        if case.banned_until.is_some() {
            return Err(NoPlace::Banned);
        }
        if case.strikes.len() < MOST_EXPOSED {
            // Copies on a node that has gone will show nothing, so nobody waits for them.
            let is_there =
                |name| self.node(name).is_some_and(|it| it.is_linked && it.hold.is_none());
            let sites = (case.sites.iter())
                .filter(|(node, copies)| copies.strong_count() > 0 && is_there(node));
            let sites: Vec<_> = sites.map(|(node, _)| node.clone()).collect();
            let is_free = case.is_proven || sites.len() + case.strikes.len() < MOST_EXPOSED;
            return Ok(if is_free { Leave::Anywhere } else { Leave::Among(sites) });
        }
        let struck: Vec<_> = case.strikes.iter().rev().map(|(at, _)| at.node.clone()).collect();
        if case.strikes.iter().filter(|(caught, _)| caught.was_alone).count() >= MOST_FAULTS_ALONE {
            let is_trying = struck.iter().any(|name| self.has_open_incident(name));
            return Err(if is_trying { NoPlace::OnTrial } else { NoPlace::GivenUp });
        }
        match &case.turn {
            Some((id, runs)) if runs.strong_count() > 0 && id != who.request_id => {
                Err(NoPlace::OnTrial)
            }
            _ => Ok(Leave::Alone(struck)),
        }
    }

    fn has_open_incident(&self, name: &NodeName) -> bool {
        let berths = self.node(name).filter(|node| node.is_linked).map(|node| &node.berths);
        berths.is_some_and(|all| all.iter().any(|b| b.replica.has_open_incident))
    }
}

impl Cases {
    /// Notes where a copy was placed. Gives the length of answer that would prove the prompt.
    pub fn enter(
        &mut self,
        who: Identity<'_>,
        node: &NodeName,
        is_alone: bool,
    ) -> (Presence, Option<u32>) {
        let case = self.0.entry(who.fingerprint).or_default();
        case.sites.retain(|(_, copies)| copies.strong_count() > 0);
        let here = case.sites.iter().find(|(site, _)| site == node);
        let copies = here.and_then(|(_, copies)| copies.upgrade()).unwrap_or_else(|| {
            let first = Arc::new(());
            case.sites.push((node.clone(), Arc::downgrade(&first)));
            first
        });
        if is_alone {
            case.turn = Some((who.request_id.into(), Arc::downgrade(&copies)));
        }
        (Presence(copies), (!case.is_proven).then(|| case.proof_at()))
    }

    /// The node's faults were not the requests' doing.
    pub fn pardon(&mut self, node: &NodeName) {
        for case in self.0.values_mut() {
            case.strikes.retain(|(caught, _)| caught.node != *node);
        }
    }

    pub fn convict(&mut self, request_id: &str, now: Duration) -> Vec<Fingerprint> {
        let guilty = self.0.iter_mut().filter(|(_, case)| case.request_ids.contains(request_id));
        let ban = |(fingerprint, case): (&Fingerprint, &mut Case)| {
            case.banned_until = Some(now + BAN_TIME);
            *fingerprint
        };
        guilty.map(ban).collect()
    }

    pub fn expire(&mut self, now: Duration) {
        self.0.retain(|_, case| {
            case.banned_until.take_if(|until| *until <= now);
            case.strikes.retain(|(_, at)| *at + STRIKE_TIME > now);
            case.banned_until.is_some()
                || !case.strikes.is_empty()
                || case.sites.iter().any(|(_, copies)| copies.strong_count() > 0)
        });
    }
}

impl Case {
    fn proof_at(&self) -> u32 {
        let depths = self.strikes.iter().map(|(caught, _)| caught.generated);
        depths.max().map_or(1, |depth| depth.saturating_add(DEPTH_MARGIN))
    }
}
