//! Nodes as text for a terminal. What is short and always there is a column, and what is long or
//! rare is a note below.

use std::collections::BTreeMap;

use super::table::{NOTHING, align, printable};
use super::{ModelReport, NodeReport};

const TITLES: [&str; 8] = ["NODE", "STATE", "DEVICE", "MODEL", "CONTEXT", "LOAD", "KV", "PLAN"];

/// One line for each model of each node.
pub fn nodes_table(nodes: &[NodeReport]) -> String {
    if nodes.is_empty() {
        return "No node has joined.\n".into();
    }
    let mut rows = vec![TITLES.map(String::from).to_vec()];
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
    let note = |(note, names): (String, Vec<_>)| {
        let is_all = names.len() == nodes.len() && names.len() > 2;
        let whom = if is_all { "every node".into() } else { names.join(", ") };
        printable(&format!("{whom}: {note}")) + "\n"
    };
    let notes: String = notes.into_iter().map(note).collect();
    align(&rows) + if notes.is_empty() { "" } else { "\n" } + &notes
}

fn model_cells(model: &ModelReport) -> Vec<String> {
    let name = match model.state.as_str() {
        "ready" => model.name.clone(),
        state => format!("{} ({state})", model.name),
    };
    let load = match model.waiting {
        0 => model.running.to_string(),
        waiting => format!("{}+{waiting}", model.running),
    };
    let kv = model.kv_tokens_used.saturating_mul(100).checked_div(model.kv_tokens);
    let kv = kv.map_or(NOTHING.into(), |percent| format!("{percent}%"));
    let plan = model.plan_hash.as_deref().unwrap_or(NOTHING).chars().take(8).collect();
    [name, model.context.to_string(), load, kv, plan].map(|cell| printable(&cell)).to_vec()
}

fn node_notes(node: &NodeReport) -> impl Iterator<Item = String> {
    let held = |hold| format!("held by hand ({hold}) until `lazaret nodes release {}`", node.name);
    let of_models = node.models.iter().flat_map(|model| {
        let has_one = node.models.len() == 1;
        model_notes(model).map(move |it| if has_one { it } else { format!("{}: {it}", model.name) })
    });
    let is_idle = node.state == "joining" && node.models.is_empty() && node.memory.is_some();
    let idle = is_idle.then(|| "waiting for a model, which `lazaret models add` gives".into());
    node.hold.iter().map(held).chain(idle).chain(of_models)
}

fn model_notes(model: &ModelReport) -> impl Iterator<Item = String> {
    let conflict = "its files differ from the fleet's of that name: give them an --alias";
    let checks: Vec<_> = model.checks.keys().map(String::as_str).collect();
    ((model.state == "conflict").then(|| conflict.into()).into_iter())
        .chain(model.reason.clone())
        .chain(model.cpu_fallback.iter().map(|why| format!("on the CPU, since {why}")))
        .chain(model.drills.iter().map(|drill| format!("drill: {drill}")))
        .chain(kernels_off(model))
        .chain((!checks.is_empty()).then(|| format!("checked by {}", checks.join(", "))))
}

/// A note for each reason.
fn kernels_off(model: &ModelReport) -> impl Iterator<Item = String> {
    let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
    for (name, kernel) in model.kernels.iter().filter(|(_, kernel)| !kernel.on) {
        by_reason.entry(&kernel.reason).or_default().push(name);
    }
    by_reason.into_iter().map(|(reason, names)| format!("{} off ({reason})", names.join(", ")))
}
