//! Reports as text for a terminal.

use std::collections::BTreeMap;

use super::{ModelReport, NodeReport};

pub(super) const NOTHING: &str = "-";

/// One line for each model of each node.
pub fn nodes_table(nodes: &[NodeReport]) -> String {
    if nodes.is_empty() {
        return "No node has joined.\n".into();
    }
    let titles = [
        "NODE",
        "STATE",
        "DEVICE",
        "MODEL",
        "CONTEXT",
        "RUNNING",
        "WAITING",
        "PLAN",
        "CHECKS",
        "KERNELS OFF",
    ];
    let mut rows = vec![titles.map(String::from).to_vec()];
    // Each note is given once, with all the nodes that it is true of.
    let mut notes = BTreeMap::<String, Vec<&str>>::new();
    for node in nodes {
        let device = node.device.as_ref().map_or(NOTHING, |device| &device.id);
        let start = [&node.name, &node.state, device].map(printable).to_vec();
        if node.models.is_empty() {
            rows.push(start.clone());
        }
        rows.extend(node.models.iter().map(|model| [start.clone(), model_cells(model)].concat()));
        for note in node_notes(node) {
            notes.entry(note).or_default().push(&node.name);
        }
    }
    let note =
        |(note, names): (String, Vec<_>)| printable(&format!("{}: {note}", names.join(", ")));
    let notes: String = notes.into_iter().map(|each| "\n".to_owned() + &note(each)).collect();
    align(&rows) + &notes + if notes.is_empty() { "" } else { "\n" }
}

fn node_notes(node: &NodeReport) -> impl Iterator<Item = String> {
    let held = |hold| format!("held by hand ({hold}) until `lazaret nodes release {}`", node.name);
    let of_models = node.models.iter().flat_map(|model| {
        let has_one = node.models.len() == 1;
        model_notes(model).map(move |it| if has_one { it } else { format!("{}: {it}", model.name) })
    });
    node.hold.iter().map(held).chain(of_models)
}

fn model_notes(model: &ModelReport) -> impl Iterator<Item = String> {
    let conflict = "its files differ from the fleet's of that name: give them an --alias";
    ((model.state == "conflict").then(|| conflict.into()).into_iter())
        .chain(model.reason.clone())
        .chain(model.cpu_fallback.iter().map(|why| format!("on the CPU, since {why}")))
        .chain(model.drills.iter().map(|drill| format!("drill: {drill}")))
}

fn model_cells(model: &ModelReport) -> Vec<String> {
    let name = match model.state.as_str() {
        "ready" => model.name.clone(),
        state => format!("{} ({state})", model.name),
    };
    let plan: String = model.plan_hash.as_deref().unwrap_or(NOTHING).chars().take(8).collect();
    let off = model.kernels.iter().filter(|(_, kernel)| !kernel.on);
    let off: Vec<_> = off.map(|(name, kernel)| format!("{name} ({})", kernel.reason)).collect();
    let off = if off.is_empty() { NOTHING.into() } else { off.join(", ") };
    let [context, running, waiting] =
        [model.context, model.running, model.waiting].map(|n| n.to_string());
    let checks: Vec<_> = model.checks.keys().map(String::as_str).collect();
    let checks = if checks.is_empty() { NOTHING.into() } else { checks.join(",") };
    [name, context, running, waiting, plan, checks, off]
        .iter()
        .map(|cell| printable(cell))
        .collect()
}

/// Names come from nodes and from model files, and must not steer the terminal.
pub(super) fn printable(text: &str) -> String {
    let show =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(show).collect()
}

pub(super) fn align(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        padded.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
