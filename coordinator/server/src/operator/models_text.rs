//! The fleet's models as text for a terminal.

use std::collections::BTreeMap;

use lazaret_fleet::stowage::Bytes;

use super::table::{NOTHING, align};
use super::{
    FleetModelReport, FleetModelState, PruneReport, RemovalReport, ReplicaReport, printable,
};

/// A line for each model, and below them whatever is under way or in the way. With `explain`, the
/// nodes that were passed over are given for a model that is ready too.
pub fn models_text(models: &[FleetModelReport], explain: bool) -> String {
    if models.is_empty() {
        return "There is no model: `lazaret models add MODEL` adds one.\n".into();
    }
    let titles = ["MODEL", "STATE", "READY", "SIZE", "CONTEXT", "ALIASES", "NODES"];
    let mut rows = vec![titles.map(String::from).to_vec()];
    rows.extend(models.iter().map(|model| cells(model).map(|cell| printable(&cell)).to_vec()));
    let mut text = align(&rows);
    for model in models {
        let notes: String = notes(model, explain).map(|line| format!("  {line}\n")).collect();
        if !notes.is_empty() {
            text += &format!("\n{}:\n{notes}", printable(&model.name));
        }
    }
    text
}

pub fn removal_text(RemovalReport { model, aliases }: &RemovalReport) -> String {
    let model = model.iter().map(|name| {
        format!(
            "{name} takes no new requests, and is unloaded once its answers end. Its files stay \
             until `lazaret models prune`."
        )
    });
    let aliases = aliases.iter().map(|alias| format!("The alias {alias} is removed."));
    model.chain(aliases).map(|line| printable(&line) + "\n").collect()
}

pub fn prune_text(nodes: &[PruneReport], dry_run: bool) -> String {
    let mut rows = vec![["NODE", "MODEL", "SIZE"].map(String::from).to_vec()];
    for node in nodes {
        let cells = node
            .freed
            .iter()
            .map(|it| [&*node.node, &it.source, &Bytes(it.bytes).to_string()].map(printable));
        rows.extend(cells.map(Vec::from));
    }
    let total: Bytes = nodes.iter().flat_map(|node| &node.freed).map(|it| Bytes(it.bytes)).sum();
    let failures = nodes.iter().filter_map(|node| {
        Some(printable(&format!("{} was not pruned: {}", node.node, node.error.as_ref()?)) + "\n")
    });
    let summary = match (rows.len(), dry_run) {
        (1, _) => "There is nothing to free.\n".into(),
        (_, true) => format!("{}\nThis would free {total}.\n", align(&rows)),
        (_, false) => format!("{}\nFreed {total}.\n", align(&rows)),
    };
    summary + &failures.collect::<String>()
}

pub(super) fn progress_line(replica: &ReplicaReport) -> String {
    let ReplicaReport { node, state, done_bytes, total_bytes, .. } = replica;
    let mut line = format!("{node}: {state}");
    if matches!(state.as_str(), "downloading" | "copying") {
        let percent = u128::from(*done_bytes) * 100 / u128::from(*total_bytes).max(1);
        line += &format!(", {percent}% of {}", Bytes(*total_bytes));
    }
    if replica.relieved {
        line += ", and being replaced";
    }
    line.extend(replica.detail.as_ref().map(|detail| format!(" ({detail})")));
    printable(&line)
}

fn cells(model: &FleetModelReport) -> [String; 7] {
    let listed =
        |items: Vec<String>| if items.is_empty() { NOTHING.into() } else { items.join(", ") };
    let next = model.next_aliases.iter().map(|alias| format!("{alias} (once ready)"));
    let nodes = model.nodes.iter().map(|it| match it.fixed {
        true => format!("{} (command line)", it.node),
        false => it.node.clone(),
    });
    [
        model.name.clone(),
        model.state.as_str().into(),
        format!("{}/{}", model.ready, model.replicas),
        model.bytes.map_or(NOTHING.into(), |bytes| Bytes(bytes).to_string()),
        model.context.map_or(NOTHING.into(), |context| context.to_string()),
        listed(model.aliases.iter().cloned().chain(next).collect()),
        listed(nodes.collect()),
    ]
}

/// Each reason is given once, with all the nodes that it is true of.
fn notes(model: &FleetModelReport, explain: bool) -> impl Iterator<Item = String> {
    let mut reasons = BTreeMap::<&str, Vec<&str>>::new();
    if explain || model.state != FleetModelState::Ready {
        model
            .passed_over
            .iter()
            .for_each(|it| reasons.entry(&it.detail).or_default().push(&it.node));
    }
    let passed_over = reasons
        .into_iter()
        .map(|(why, nodes)| printable(&format!("passed over {}: {why}", nodes.join(", "))));
    let unsettled = model.nodes.iter().filter(|it| it.state != "ready" || it.relieved);
    unsettled.map(progress_line).chain(passed_over)
}
