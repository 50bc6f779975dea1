//! The rules as TOML, to be kept in git.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use lazaret_fleet::flags::{Engine, Rule, Selector, Setting};
use lazaret_fleet::{DeviceClass, NodeName};
use serde::{Deserialize, Serialize};

use super::table::printable;

const FORMAT: u32 = 1;
const MOST_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FlagFileError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} is not a file of flags: {1}")]
    Malformed(PathBuf, String),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct FlagFile {
    /// Required, so that a file which a failed export left empty does not drop every rule.
    format: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rule: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    kernel: String,
    set: Setting,
    node: Option<NodeName>,
    class: Option<DeviceClass>,
    driver: Option<String>,
    device: Option<String>,
    model: Option<String>,
    engine: Option<Engine>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    why: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
}

pub fn flag_file_text(rules: Vec<Rule>) -> Result<String, toml::ser::Error> {
    let entry = |Rule { kernel, selector, setting: set, why, .. }| {
        let Selector { node, labels, class, driver, device, model, engine } = selector;
        Entry { kernel, set, node, class, driver, device, model, engine, why, labels }
    };
    toml::to_string(&FlagFile {
        format: Some(FORMAT),
        rule: rules.into_iter().map(entry).collect(),
    })
}

pub fn read_flag_file(path: &Path) -> Result<Vec<Rule>, FlagFileError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| FlagFileError::Unreadable(path.into(), error))?;
    parse(bytes).map_err(|why| {
        let lines: Vec<_> = why.lines().map(printable).collect();
        FlagFileError::Malformed(path.into(), lines.join("\n"))
    })
}

fn parse(bytes: Vec<u8>) -> Result<Vec<Rule>, String> {
    if bytes.len() as u64 > MOST_BYTES {
        return Err("it is over 1 MiB".into());
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8: save it as that")?;
    let file: FlagFile = toml::from_str(&text).map_err(|error| error.to_string())?;
    match file.format {
        Some(FORMAT) => {}
        Some(other) => {
            return Err(format!("it has format {other}, and this version reads {FORMAT}"));
        }
        None => return Err(format!("it must begin with `format = {FORMAT}`")),
    }
    let rule = |Entry { kernel, set, node, class, driver, device, model, engine, why, labels }| {
        let selector = Selector { node, labels, class, driver, device, model, engine };
        Rule { kernel, selector, setting: set, why, rollout: None }
    };
    Ok(file.rule.into_iter().map(rule).collect())
}
