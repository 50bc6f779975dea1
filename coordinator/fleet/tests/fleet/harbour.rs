//! A planner, and nodes that take one step a second towards what they are ordered.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lazaret_fleet::NodeName;
use lazaret_fleet::stowage::*;

pub const GB: u64 = 1_000_000_000;
pub const GRACE: u64 = 100;

pub struct Harbour {
    pub stowage: Stowage,
    pub hosts: Hosts,
    pub planner: Planner,
    pub seconds: u64,
    /// The nodes that have downloaded a model, in order.
    pub downloads: Vec<String>,
    /// The posts that have been given out, as nodes' names in order.
    pub postings: String,
    /// What becomes of whatever a node tries to fetch.
    pub troubles: BTreeMap<NodeName, SetbackKind>,
    /// Files that are not Lazaret's own.
    own_files: BTreeSet<(NodeName, FilesId)>,
    memory: BTreeMap<NodeName, Bytes>,
}

pub fn name(node: impl ToString) -> NodeName {
    node.to_string().parse().unwrap()
}

/// 10 GB on the hub. One context of 8,192 tokens and its scratch take 2 GB more on a GPU.
pub fn files(id: &str) -> Files {
    Files {
        id: FilesId(id.into()),
        parts: vec![File { name: "m.gguf".into(), bytes: Bytes(10 * GB), sha256: id.into() }],
        is_folder: false,
        source: format!("owner/{id}"),
        hub: Some(HubPlace::default()),
        footprint: Footprint {
            weights: Bytes(10 * GB),
            cpu_scratch: Bytes(0),
            gpu_scratch: Bytes(2 * GB - 8192 * 125_000),
            kv_per_token: Bytes(125_000),
            trained_context: 32_768,
        },
    }
}

pub fn wish(model: &str, replicas: u32) -> Wish {
    let found = Found { files: files(model), ..Found::default() };
    Wish { name: model.into(), found, replicas: Some(replicas), ..Wish::default() }
}

pub fn content_of(files: &FilesId) -> String {
    format!("content of {}", files.0)
}

impl Harbour {
    /// Each node is a letter, and has a GPU of 24 GB.
    pub fn of(nodes: &str) -> Self {
        let mut harbour = Self {
            stowage: Stowage::default(),
            hosts: Hosts::new(),
            planner: Planner::new(Duration::from_secs(GRACE)),
            seconds: 0,
            downloads: Vec::new(),
            postings: String::new(),
            troubles: BTreeMap::new(),
            own_files: BTreeSet::new(),
            memory: BTreeMap::new(),
        };
        nodes.chars().for_each(|node| harbour.join(node, 24));
        harbour
    }

    pub fn serving_m(nodes: &str, replicas: u32) -> Self {
        let mut harbour = Self::of(nodes);
        harbour.add(wish("m", replicas)).unwrap();
        harbour.run(20);
        harbour
    }

    pub fn join(&mut self, node: impl ToString, gigabytes: u64) {
        let (node, memory_free) = (name(node), Bytes(gigabytes * GB));
        let room = Room { is_gpu: true, memory_free, disk_free: Bytes(500 * GB), closed: None };
        let host =
            Host { is_linked: true, takes_models: true, room: Some(room), ..Host::default() };
        self.memory.insert(node.clone(), memory_free);
        self.hosts.insert(node, host);
    }

    pub fn host(&mut self, node: char) -> &mut Host {
        self.hosts.get_mut(&name(node)).unwrap()
    }

    pub fn room(&mut self, node: char) -> &mut Room {
        self.host(node).room.as_mut().unwrap()
    }

    pub fn tenant(&mut self, node: char, model: &str) -> &mut Tenant {
        self.host(node).tenants.get_mut(model).unwrap()
    }

    /// A wish for a file that only this node has.
    pub fn local_wish(&mut self, node: char, model: &str, replicas: u32) -> Wish {
        let files = Files { hub: None, source: format!("/{node}/{model}"), ..files(model) };
        self.own_files.insert((name(node), files.id.clone()));
        let found = Found { content: Some(content_of(&files.id)), files, on: [name(node)].into() };
        Wish { found, ..wish(model, replicas) }
    }

    pub fn name_on_command_line(&mut self, node: char, model: &str, files: &str) {
        let content = content_of(&FilesId(files.into()));
        let tenant = Tenant { content, condition: Condition::Serving, ..Tenant::default() };
        self.host(node).tenants.insert(model.into(), tenant);
    }

    pub fn add(&mut self, wish: Wish) -> Result<(), AmendError> {
        let mut amended = self.stowage.clone();
        amended.add(wish, &self.hosts).map(|()| self.stowage = amended)
    }

    pub fn remove(&mut self, name: &str) -> Result<Removal, AmendError> {
        self.stowage.remove(name, &self.hosts)
    }

    pub fn survey(&self) -> Survey<'_> {
        Survey { stowage: &self.stowage, hosts: &self.hosts }
    }

    pub fn posts(&self, model: &str) -> String {
        self.stowage.models[model].posts.keys().map(NodeName::as_str).collect()
    }

    pub fn servers(&self, model: &str) -> String {
        let serves = |host: &Host| host.serves(model, &self.stowage.models[model]);
        self.hosts.iter().filter(|(_, it)| serves(it)).map(|(node, _)| node.as_str()).collect()
    }

    pub fn reasons(&self, model: &str) -> Vec<PassedOver> {
        self.survey().passed_over(model, &self.stowage.models[model]).into_values().collect()
    }

    pub fn is_on_its_way(&self, model: &str) -> bool {
        self.survey().is_on_its_way(model, &self.stowage.models[model])
    }

    pub fn plan(&mut self) {
        let before = self.stowage.clone();
        self.planner.plan(&mut self.stowage, &self.hosts, Duration::from_secs(self.seconds));
        for (model, listing) in &self.stowage.models {
            let new =
                listing.posts.keys().filter(|it| !before.models[model].posts.contains_key(it));
            self.postings.extend(new.map(NodeName::as_str));
        }
    }

    pub fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.plan();
            self.seconds += 1;
            let (stowage, hosts) = (self.stowage.clone(), self.hosts.clone());
            for (node, _) in hosts.iter().filter(|(_, host)| host.is_linked) {
                self.obey(node, &Survey { stowage: &stowage, hosts: &hosts }.orders(node));
            }
        }
    }

    fn obey(&mut self, node: &NodeName, orders: &[Order<'_>]) {
        let host = self.hosts.get_mut(node).unwrap();
        let order = |model: &str| orders.iter().find(|order| order.name == model);
        host.holdings.retain(|model, _| order(model).is_some());
        host.tenants.retain(|model, tenant| {
            tenant.files.is_none() || order(model).is_some_and(|it| it.kv_tokens.is_some())
        });
        for Order { name, listing, kv_tokens, is_fetcher, peers } in orders {
            let id = &listing.files.id;
            let new = Holding { files: id.clone(), ..Holding::default() };
            let holding = host.holdings.entry(name.to_string()).or_insert(new);
            let need = kv_tokens.map(|tokens| listing.files.footprint.need(true, tokens).total());
            holding.memory = need.unwrap_or_default();
            let trouble = self.troubles.get(node).filter(|kind| match kind {
                SetbackKind::Hub => *is_fetcher && peers.is_empty(),
                SetbackKind::Own | SetbackKind::Peer => true,
            });
            if holding.has_files && kv_tokens.is_some() {
                let (files, content) = (Some(id.clone()), content_of(id));
                let new = Tenant { files, content, ..Tenant::default() };
                let tenant = host.tenants.entry(name.to_string()).or_insert(new);
                if holding.stage == Stage::Loading {
                    (holding.stage, tenant.condition) = (Stage::Held, Condition::Serving);
                } else if tenant.condition == Condition::Loading {
                    holding.stage = Stage::Loading;
                }
            } else if host.stored.contains(id)
                || self.own_files.contains(&(node.clone(), id.clone()))
            {
                (holding.has_files, holding.stage, holding.setback) = (true, Stage::Held, None);
            } else if let Some(&kind) = trouble {
                (holding.stage, holding.memory) = (Stage::Failed, Bytes(0));
                holding.setback = Some(Setback { kind, detail: String::new() });
            } else if peers.is_empty() && !is_fetcher {
                holding.stage = Stage::Waiting;
            } else if matches!(holding.stage, Stage::Downloading | Stage::Copying) {
                host.stored.insert(id.clone());
            } else if peers.is_empty() {
                holding.stage = Stage::Downloading;
                self.downloads.push(node.to_string());
            } else {
                holding.stage = Stage::Copying;
            }
        }
        let taken: Bytes = host.holdings.values().map(|holding| holding.memory).sum();
        if let Some(room) = &mut host.room {
            assert!(taken <= self.memory[node], "{node} is given {taken}");
            room.memory_free = self.memory[node].less(taken);
        }
    }
}
