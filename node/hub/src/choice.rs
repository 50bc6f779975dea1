//! Which of a repository's files make the model that was asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::{HubError, Name};

const DEFAULT_QUANT: &str = "Q4_K_M";
const INDEX: &str = "model.safetensors.index.json";
const SMALL_FILES: [&str; 7] = [
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "1_Pooling/config.json",
];

pub(crate) struct Choice {
    pub files: Vec<String>,
    pub is_folder: bool,
}

impl Choice {
    pub fn path_in(&self, snapshot: &Path) -> PathBuf {
        match self.files.first() {
            Some(first) if !self.is_folder => snapshot.join(first),
            _ => snapshot.to_owned(),
        }
    }
}

pub(crate) fn choose<'a>(
    name: &Name,
    paths: impl Iterator<Item = &'a str>,
) -> Result<Choice, HubError> {
    let paths: BTreeSet<&str> = paths.collect();
    let (files, is_folder) = match safetensors(&paths).filter(|_| name.quant.is_none()) {
        Some(files) => (files, true),
        None => (gguf(name, &paths)?, false),
    };
    for file in &files {
        let Some((model, count)) = shard(file) else { continue };
        if files.iter().filter(|other| shard(other) == Some((model, count))).count() != count {
            return Err(HubError::MissingShard { name: name.to_string(), file: model.to_owned() });
        }
    }
    Ok(Choice { files: files.into_iter().map(str::to_owned).collect(), is_folder })
}

fn safetensors<'a>(paths: &BTreeSet<&'a str>) -> Option<Vec<&'a str>> {
    let get = |name: &str| paths.get(name).copied();
    let is_shard = |path: &&str| path.ends_with(".safetensors") && !path.contains('/');
    let mut files = match get("model.safetensors") {
        Some(single) => vec![single],
        None => {
            let of_model = |path: &&str| shard(path).is_some_and(|s| s.0.starts_with("model"));
            let mut shards: Vec<_> =
                paths.iter().copied().filter(is_shard).filter(of_model).collect();
            shards.push(get(INDEX).filter(|_| !shards.is_empty())?);
            shards
        }
    };
    get("config.json")?;
    files.push(get("tokenizer.json").or(get("tokenizer.model"))?);
    files.extend(SMALL_FILES.into_iter().filter_map(get));
    Some(files)
}

fn gguf<'a>(name: &Name, paths: &BTreeSet<&'a str>) -> Result<Vec<&'a str>, HubError> {
    let mut models: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for path in paths {
        let Some(stem) = path.strip_suffix(".gguf") else { continue };
        // A vision projector and a quantiser's statistics are GGUF files too.
        if !stem.contains("mmproj")
            && !stem.starts_with("imatrix")
            && !stem.ends_with("imatrix_data")
        {
            models.entry(shard(path).map_or(stem, |(model, _)| model)).or_default().push(path);
        }
    }
    if models.is_empty() {
        return Err(match name.quant {
            Some(_) if safetensors(paths).is_some() => HubError::NoGguf(name.repo.clone()),
            _ => HubError::NoModel(name.repo.clone()),
        });
    }
    let quant = name.quant.as_deref().unwrap_or(DEFAULT_QUANT);
    let quant = quant.strip_suffix(".gguf").unwrap_or(quant);
    let all: Vec<&str> = models.keys().copied().collect();
    let matching: Vec<&str> = match all[..] {
        _ if models.contains_key(quant) => vec![quant],
        [only] if name.quant.is_none() => vec![only],
        _ => all.iter().copied().filter(|model| has_word(model, quant)).collect(),
    };
    if let [only] = matching[..] {
        return Ok(models.remove(only).unwrap_or_default());
    }
    let choices = if matching.is_empty() { all } else { matching };
    Err(HubError::Undecided {
        name: name.to_string(),
        choices: choices.into_iter().map(str::to_owned).collect(),
    })
}

/// `Q4_K` is not a word of `model-Q4_K_M`, nor `F16` of `model-BF16`.
fn has_word(model: &str, word: &str) -> bool {
    let (model, word) = (model.to_lowercase(), word.to_lowercase());
    model.match_indices(&word).any(|(at, _)| {
        let (before, after) = (model[..at].chars().last(), model[at + word.len()..].chars().next());
        before.is_none_or(|c| "-._/".contains(c)) && after.is_none_or(|c| "-./".contains(c))
    })
}

/// The model and the number of shards, if the path is `MODEL-00001-of-00003.EXTENSION`.
fn shard(path: &str) -> Option<(&str, usize)> {
    let (numbered, count) = path.rsplit_once('.')?.0.rsplit_once("-of-")?;
    let (model, number) = numbered.rsplit_once('-')?;
    number.parse::<usize>().ok()?;
    Some((model, count.parse().ok()?))
}
