//! Reports as text for a terminal.

use super::{ModelReport, NodeReport};

const NOTHING: &str = "-";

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
        "KERNELS OFF",
    ];
    let mut rows = vec![titles.map(String::from).to_vec()];
    let mut notes = String::new();
    for node in nodes {
        let device = node.device.as_ref().map_or(NOTHING, |device| &device.id);
        let start = [&node.name, &node.state, device].map(printable).to_vec();
        if node.models.is_empty() {
            rows.push(start.clone());
        }
        for model in &node.models {
            rows.push([start.clone(), model_cells(model)].concat());
            if model.state == "conflict" {
                let (node, name) = (printable(&node.name), printable(&model.name));
                notes += &format!(
                    "{node} has other files than the fleet's {name}: give them an --alias.\n"
                );
            }
        }
    }
    align(&rows) + &notes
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
    [name, context, running, waiting, plan, off].iter().map(|cell| printable(cell)).collect()
}

/// Names come from nodes and from model files, and must not steer the terminal.
pub(super) fn printable(text: &str) -> String {
    let show =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(show).collect()
}

fn align(rows: &[Vec<String>]) -> String {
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
