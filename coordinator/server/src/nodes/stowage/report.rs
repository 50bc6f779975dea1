//! Describes the fleet's models for the operator.

use std::collections::{BTreeMap, BTreeSet};

use lazaret_fleet::stowage::{Condition, Host, Listing, PassedOver, Post, Stage, Survey};
use lazaret_fleet::{ContentHash, Fleet, Hold, NodeName};

use crate::nodes::Roster;
use crate::operator::{FleetModelReport, FleetModelState, PassedOverReport, ReplicaReport};

impl Roster {
    /// By name: those that were added, and those that nodes have for any other reason.
    pub fn models(&self) -> Vec<FleetModelReport> {
        let state = self.lock();
        let (fleet, hosts) = (&state.fleet, state.hosts());
        let survey = Survey { stowage: fleet.stowage(), hosts: &hosts };
        let mut reports = BTreeMap::new();
        for (name, listing) in &survey.stowage.models {
            reports.insert(name, listed(survey, name, listing));
        }
        for (node, host) in &hosts {
            let held = host.holdings.keys().filter(|_| host.is_linked);
            let fixed = host.tenants.keys().filter(|name| host.fixture(name).is_some());
            for name in held.chain(fixed).collect::<BTreeSet<_>>() {
                let listing = survey.stowage.models.get(name);
                let is_told =
                    |it: &Listing| it.posts.contains_key(node) || host.fixture(name).is_none();
                if !listing.is_some_and(is_told) {
                    let report = reports.entry(name).or_insert_with(|| unlisted(fleet, name));
                    report.passed_over.retain(|it| it.node != node.as_str());
                    report.nodes.push(unposted(fleet, node, host, name));
                }
            }
        }
        let finish = |(name, mut report): (&String, FleetModelReport)| {
            report.ready = report.nodes.iter().filter(|it| it.state == "ready").count() as u32;
            if !survey.stowage.models.contains_key(name) {
                judge_unlisted(&mut report);
            }
            for (alias, it) in &survey.stowage.aliases {
                report.aliases.extend((it.model.as_ref() == Some(name)).then(|| alias.clone()));
                report.next_aliases.extend((it.next.as_ref() == Some(name)).then(|| alias.clone()));
            }
            report
        };
        reports.into_iter().map(finish).collect()
    }
}

fn listed(survey: Survey<'_>, name: &str, listing: &Listing) -> FleetModelReport {
    let serving = survey.serving(name, listing);
    let state = match serving {
        _ if listing.is_removed => FleetModelState::Removing,
        _ if serving >= listing.replicas as usize => FleetModelState::Ready,
        _ if survey.is_on_its_way(name, listing) => FleetModelState::Starting,
        0 => FleetModelState::Unavailable,
        _ => FleetModelState::Short,
    };
    let nodes = listing.posts.iter().map(|(node, post)| posted(survey, name, listing, node, post));
    let passed_over = survey.passed_over(name, listing).into_iter().filter(|_| !listing.is_removed);
    FleetModelReport {
        name: name.into(),
        source: Some(listing.files.source.clone()),
        state,
        replicas: listing.replicas,
        labels: listing.labels.clone(),
        context: Some(listing.context),
        files_id: Some(listing.files.id.0.clone()),
        content_hash: listing.content.clone(),
        bytes: Some(listing.files.bytes().0),
        nodes: nodes.collect(),
        passed_over: passed_over.map(|(node, why)| reason(&node, &why)).collect(),
        ..FleetModelReport::default()
    }
}

fn posted(
    survey: Survey<'_>,
    name: &str,
    listing: &Listing,
    node: &NodeName,
    post: &Post,
) -> ReplicaReport {
    let host = survey.hosts.get(node);
    let holding = host.and_then(|host| host.holding(name, listing)).filter(|_| !post.is_fixed);
    let state = host.map_or("lost", |host| {
        replica_state(host, host.condition(name, listing), holding.map(|it| it.stage))
    });
    let waits_for = || match (&listing.fetcher, host?) {
        (Some(fetcher), _) if fetcher != node => Some(format!("for {fetcher} to download it")),
        (_, host) if !survey.has_source(name, listing, host) => {
            Some(PassedOver::NoSource.to_string())
        }
        _ => None,
    };
    let setback = holding.and_then(|it| Some(it.setback.as_ref()?.detail.clone()));
    let total_bytes = listing.files.bytes().0;
    let is_whole = post.is_fixed || holding.is_some_and(|it| it.has_files);
    ReplicaReport {
        node: node.to_string(),
        state: state.into(),
        fixed: post.is_fixed,
        relieved: post.is_relieved,
        done_bytes: if is_whole { total_bytes } else { holding.map_or(0, |it| it.done.0) },
        total_bytes,
        kv_tokens: (!post.is_fixed).then_some(post.kv_tokens),
        detail: setback.or_else(|| (state == "waiting").then(waits_for).flatten()),
    }
}

/// A model that is on a node's command line, or that the node is still unloading.
fn unposted(fleet: &Fleet, node: &NodeName, host: &Host, name: &str) -> ReplicaReport {
    let tenant = host.tenants.get(name);
    let is_shadowed = host.fixture(name).is_some_and(|it| {
        it.condition != Condition::Loading
            && fleet.is_shadowed(name, &ContentHash(it.content.as_str().into()))
    });
    let state = match host.fixture(name) {
        _ if host.is_linked && is_shadowed => "conflict",
        None if fleet.stowage().generation > 0 => "unloading",
        _ => {
            let stage = host.holdings.get(name).map(|holding| holding.stage);
            replica_state(host, tenant.map(|tenant| tenant.condition), stage)
        }
    };
    let conflict = "its files are not those that the name stands for: give them an --alias";
    ReplicaReport {
        node: node.to_string(),
        state: state.into(),
        fixed: host.fixture(name).is_some(),
        detail: (state == "conflict").then(|| conflict.into()),
        ..ReplicaReport::default()
    }
}

fn replica_state(host: &Host, condition: Option<Condition>, stage: Option<Stage>) -> &'static str {
    match (host.hold, condition, stage) {
        _ if !host.is_linked => "lost",
        (Some(Hold::Drain), ..) => "drained",
        (Some(Hold::Quarantine), ..) | (_, Some(Condition::Quarantined), _) => "quarantined",
        (_, Some(Condition::Serving), _) => "ready",
        (.., Some(Stage::Failed)) => "failed",
        (_, Some(Condition::Loading), _) | (.., Some(Stage::Loading | Stage::Held)) => "loading",
        (.., None | Some(Stage::Waiting)) => "waiting",
        (.., Some(Stage::Verifying)) => "verifying",
        (.., Some(Stage::Downloading)) => "downloading",
        (.., Some(Stage::Copying)) => "copying",
        (.., Some(Stage::Unloading)) => "unloading",
    }
}

fn unlisted(fleet: &Fleet, name: &str) -> FleetModelReport {
    let model = fleet.model(name).filter(|model| model.name == name);
    FleetModelReport {
        name: name.into(),
        context: model.as_ref().map(|model| model.context),
        content_hash: model.map(|model| model.content.0.to_string()),
        ..FleetModelReport::default()
    }
}

/// It has as many replicas as there are nodes that bring it.
fn judge_unlisted(report: &mut FleetModelReport) {
    let count = |state| report.nodes.iter().filter(|it| it.state == state).count() as u32;
    let replicas = report.nodes.len() as u32 - count("unloading");
    report.state = match report.ready {
        _ if replicas == 0 => FleetModelState::Removing,
        ready if ready == replicas => FleetModelState::Ready,
        _ if count("loading") > 0 => FleetModelState::Starting,
        0 => FleetModelState::Unavailable,
        _ => FleetModelState::Short,
    };
    report.replicas = replicas;
}

fn reason(node: &NodeName, why: &PassedOver) -> PassedOverReport {
    let (reason, numbers) = match why {
        PassedOver::Lost => ("lost", None),
        PassedOver::Drained => ("drained", None),
        PassedOver::Quarantined => ("quarantined", None),
        PassedOver::Label { .. } => ("label", None),
        PassedOver::NameTaken => ("name-taken", None),
        PassedOver::TooOld => ("too-old", None),
        PassedOver::Starting => ("starting", None),
        PassedOver::Closed(_) => ("closed", None),
        PassedOver::Memory { need, free } => ("memory", Some((need.total().0, free.0))),
        PassedOver::Disk { need, free } => ("disk", Some((need.0, free.0))),
        PassedOver::NoSource => ("no-source", None),
        PassedOver::FailsEverywhere(_) => ("fails-everywhere", None),
        PassedOver::NotNeeded => ("not-needed", None),
    };
    let (needed_bytes, free_bytes) = numbers.unzip();
    let (node, reason, detail) = (node.to_string(), reason.into(), why.to_string());
    PassedOverReport { node, reason, detail, needed_bytes, free_bytes }
}
