//! A thousand nodes in virtual time, with faults, partitions, holds, restarts of the coordinator,
//! and news that comes late or twice.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::*;

const SEEDS: u64 = 2;
const NODES: usize = 1000;
const MODELS: [&str; 2] = ["m", "rare"];
/// So that one model's cap is often reached.
const RARE_NODES: usize = 5;
const STORMY_SECONDS: u64 = 200;
const CALM_SECONDS: u64 = 60;

enum News {
    Status(Link, Replica),
    Verdict(Link, Closing),
    Loss(Link),
}

struct SimulatedNode {
    name: NodeName,
    replica: Replica,
    link: Option<Link>,
    /// When it next changes by itself.
    due: Option<u64>,
    /// When the last of its news arrives: a link keeps its order.
    delivered_by: u64,
}

struct Request {
    at: Placement,
    prompt: Fingerprint,
    ends: u64,
}

struct World {
    rng: Rng,
    now: u64,
    fleet: Fleet,
    nodes: Vec<SimulatedNode>,
    post: BTreeMap<u64, Vec<News>>,
    requests: Vec<Request>,
    holds: BTreeSet<NodeName>,
    /// What has happened at least once, so that the run is known to have tested it.
    seen: BTreeSet<&'static str>,
}

impl World {
    fn new(seed: u64) -> Self {
        let node = |number: usize| SimulatedNode {
            name: format!("n{number:04}").parse().unwrap(),
            replica: Replica {
                model: MODELS[usize::from(number < RARE_NODES)].into(),
                class: DeviceClass(format!("class {}", number % 3)),
                ..replica()
            },
            link: None,
            due: Some(0),
            delivered_by: 0,
        };
        let (fleet, post, requests, holds, seen) = Default::default();
        let nodes = (0..NODES).map(node).collect();
        Self { rng: Rng::with_seed(seed), now: 0, fleet, nodes, post, requests, holds, seen }
    }

    fn send(&mut self, index: usize, news: impl Fn(Link) -> News) {
        let node = &mut self.nodes[index];
        let Some(link) = &node.link else { return };
        for _ in 0..self.rng.u8(1..=2) {
            node.delivered_by = node.delivered_by.max(self.now + self.rng.u64(0..4));
            self.post.entry(node.delivered_by).or_default().push(news(link.clone()));
        }
    }

    fn change(&mut self, index: usize, state: ReplicaState, standing: Standing) {
        let node = &mut self.nodes[index];
        (node.replica.state, node.replica.standing) = (state, standing);
        node.due = (standing != Standing::Healthy).then(|| self.now + self.rng.u64(1..8));
        let replica = node.replica.clone();
        self.send(index, |link| News::Status(link, replica.clone()));
    }

    fn fault(&mut self, index: usize) {
        self.change(index, ReplicaState::Restarting, Standing::Suspect);
        let name = &self.nodes[index].name;
        for Request { at, prompt, .. } in self.requests.extract_if(.., |it| it.at.node == *name) {
            let caught =
                Caught { node: at.node, fault: self.now, generated: 0, was_alone: at.is_alone };
            self.fleet.catch(Identity { fingerprint: prompt, request_id: "r" }, caught);
        }
    }

    /// The node may be back, by a new link, before the coordinator hears that the old one broke.
    fn partition(&mut self, index: usize) {
        self.send(index, News::Loss);
        let node = &mut self.nodes[index];
        (node.link, node.due) = (None, Some(self.now + self.rng.u64(0..8)));
    }

    fn recover(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let Replica { state, standing, .. } = node.replica;
        if node.link.is_none() {
            node.link = Some(self.fleet.join(node.name.clone(), Instance(1)).unwrap());
            node.delivered_by = 0;
            return self.change(index, state, standing);
        }
        let next = match standing {
            Standing::Suspect if state == ReplicaState::Restarting => Standing::Suspect,
            Standing::Suspect => {
                let is_node = self.rng.u8(..4) == 0;
                let verdict = if is_node { Verdict::Node } else { Verdict::Kernel("k".into()) };
                let Replica { model, class, .. } = node.replica.clone();
                let closing = Closing { model, class, ..closing(verdict, false) };
                self.send(index, |link| News::Verdict(link, closing.clone()));
                if is_node { Standing::Out } else { Standing::Probation }
            }
            Standing::Out => Standing::Probation,
            Standing::Probation | Standing::Healthy => Standing::Healthy,
        };
        self.change(index, ReplicaState::Ready, next);
    }

    fn storm(&mut self) {
        let among = if self.rng.u8(..3) == 0 { RARE_NODES } else { NODES };
        let index = self.rng.usize(..among);
        let name = self.nodes[index].name.clone();
        match self.rng.u8(..10) {
            0..5 => self.fault(index),
            5..8 => self.partition(index),
            _ if self.holds.remove(&name) => set_hold(&mut self.fleet, &name, None),
            _ => {
                let hold = self.rng.choice([Hold::Drain, Hold::Quarantine]);
                if self.fleet.node(&name).is_some() {
                    set_hold(&mut self.fleet, &name, hold);
                    self.holds.insert(name);
                }
            }
        }
    }

    fn restart_coordinator(&mut self) {
        self.fleet = Fleet::restore(self.fleet.memory());
        self.post.clear();
        self.requests.clear();
        for node in &mut self.nodes {
            (node.link, node.due) = (None, Some(self.now + self.rng.u64(0..3)));
        }
    }

    fn request(&mut self) {
        let like = Replica { model: self.rng.choice(MODELS).unwrap().into(), ..replica() };
        let prompt = Fingerprint(self.rng.u128(..12) * 2 + u128::from(like.model == "m"));
        let identity = Identity { fingerprint: prompt, request_id: "r" };
        let Ok(at) = self.fleet.place(Demand { identity, ..demand(&like) }) else { return };
        let node = self.fleet.node(&at.node).unwrap();
        assert!(!self.holds.contains(&at.node) && node.state() != NodeState::Lost);
        let replica = &node.berths()[0].replica;
        assert!(replica.state == ReplicaState::Ready && replica.standing != Standing::Out);
        assert!(at.is_alone || node.state() != NodeState::Quarantined);
        self.seen.insert(if at.is_alone { "a request alone" } else { "a request" });
        self.requests.push(Request { at, prompt, ends: self.now + self.rng.u64(1..10) });
    }

    fn second(&mut self) {
        for index in 0..NODES {
            if self.nodes[index].due.take_if(|due| *due <= self.now).is_some() {
                self.recover(index);
            }
        }
        for news in self.post.remove(&self.now).unwrap_or_default() {
            let was_current = match news {
                News::Status(link, replica) => self.fleet.report(&link, vec![replica], 0),
                News::Loss(link) => self.fleet.lose(&link),
                News::Verdict(link, closing) => {
                    close(&mut self.fleet, &link.node, closing);
                    true
                }
            };
            self.seen.insert(if was_current { "news" } else { "stale news" });
        }
        for ended in self.requests.extract_if(.., |request| request.ends <= self.now) {
            self.fleet.vouch(ended.prompt, None);
        }
        (0..10).for_each(|_| self.request());
        self.fleet.tick(Duration::from_secs(self.now));
        self.check();
        self.now += 1;
    }

    fn check(&mut self) {
        let placed: u32 = self.fleet.nodes().map(|(_, node)| node.placed()).sum();
        assert_eq!(placed as usize, self.requests.len(), "a load count leaked");
        for model in MODELS {
            let in_service = (self.fleet.nodes())
                .filter(|(name, node)| {
                    node.state() != NodeState::Lost && !self.holds.contains(name)
                })
                .flat_map(|(_, node)| node.berths())
                .filter(|it| {
                    it.replica.model == model && it.replica.state != ReplicaState::Loading
                });
            let all: Vec<_> = in_service.map(|it| (it.replica.standing, it.health())).collect();
            let count = |standing, state| all.iter().filter(|it| **it == (standing, state)).count();
            let room = (all.len() / 2).saturating_sub(count(Standing::Out, NodeState::Quarantined));
            let held_out = count(Standing::Suspect, NodeState::Quarantined);
            let serving = count(Standing::Suspect, NodeState::Suspect);
            assert_eq!(held_out, room.min(held_out + serving), "{model} at {}", self.now);
            if serving > RARE_NODES {
                self.seen.insert("the cap in a large fleet");
            }
        }
    }
}

#[test]
fn a_thousand_nodes_keep_the_invariants_and_recover_once_faults_stop() {
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        while world.now < STORMY_SECONDS {
            match world.now {
                60 => (0..NODES).for_each(|index| world.fault(index)),
                130 => world.restart_coordinator(),
                _ => (0..4).for_each(|_| world.storm()),
            }
            world.second();
        }
        for name in std::mem::take(&mut world.holds) {
            set_hold(&mut world.fleet, &name, None);
        }
        (0..CALM_SECONDS).for_each(|_| world.second());

        world.requests.clear();
        let is_well = |node: &Node| node.state() == NodeState::Healthy && node.placed() == 0;
        assert_eq!(world.fleet.nodes().filter(|(_, node)| is_well(node)).count(), NODES, "{seed}");
        assert!(world.fleet.rules(&DeviceClass("class 0".into())).any(|rule| rule.model == "m"));
        assert_eq!(world.seen.len(), 5, "seed {seed} saw only {:?}", world.seen);
    }
}
