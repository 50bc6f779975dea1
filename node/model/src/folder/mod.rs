//! A folder as transformers saves it: `config.json`, safetensors, and the tokenizer's files.

mod card;
mod config;
mod tensors;
mod tokenizer;
mod zaya;

use std::path::{Path, PathBuf};

pub(crate) use tensors::LONGEST_HEADER;

use crate::mapped::Mapped;
use crate::outline::Reading;
use crate::settings::Settings;
use crate::{LoadOptions, Model, ModelError, Problem};

/// All that is read of a folder, besides its weights and its tokenizer.
const SETTINGS: [&str; 7] = [
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "1_Pooling/config.json",
];

pub(crate) fn open(
    folder: &Path,
    options: &LoadOptions,
    reading: Reading,
) -> Result<Model, ModelError> {
    let file = optional(folder, "config.json")?.ok_or_else(|| Problem::NotAModel.at(folder))?;
    let in_config = |problem: Problem| problem.at(&file.path);
    let mut settings = Settings::parse(&file.bytes).map_err(in_config)?;
    let architecture = config::architecture(&settings).map_err(in_config)?;
    if architecture.is_zaya() {
        settings = zaya::settings(settings).map_err(in_config)?;
    }
    let config = config::read(&settings, architecture).map_err(in_config)?;
    config.check().map_err(in_config)?;
    let tied = settings.or("tie_word_embeddings", false).map_err(in_config)?;

    let (mut tensors, mut files) = tensors::open(folder, tied, reading)?;
    if architecture.is_zaya() {
        zaya::regularise(&mut tensors, &config).map_err(|problem| problem.at(folder))?;
    }
    let mut card = card::read(folder, &settings, &config)?;
    // A bare model can still generate if its head is its embedding and it was not retrained.
    card.embeddings_only |= tensors.is_bare && (!tied || card.appended_token.is_some());
    let graph = (tensors.check_room_for_experts())
        .and_then(|()| options.graph(architecture, config, &mut tensors))
        .map_err(|problem| problem.at(folder))?;
    files.push(file);
    Ok(Model { graph, card, files })
}

pub(crate) fn files(folder: &Path) -> Result<Vec<PathBuf>, ModelError> {
    let present = |name: &str| Some(folder.join(name)).filter(|path| path.is_file());
    present("config.json").ok_or_else(|| Problem::NotAModel.at(folder))?;
    let mut files = tensors::files(folder)?;
    files.extend(present("tokenizer.json").or_else(|| present("tokenizer.model")));
    files.extend(SETTINGS.into_iter().filter_map(present));
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

fn optional(folder: &Path, name: &str) -> Result<Option<Mapped>, ModelError> {
    let path = folder.join(name);
    // A link that leads nowhere is a damaged cache, which is an error and not an absent file.
    path.symlink_metadata().is_ok().then(|| Mapped::open(&path)).transpose()
}

/// Reads a JSON file that a folder need not have. Without it there are no settings.
fn with_json<T>(
    folder: &Path,
    name: &str,
    read: impl FnOnce(Settings) -> Result<T, Problem>,
) -> Result<T, ModelError> {
    let settings = optional(folder, name)?.map(|file| Settings::parse(&file.bytes)).transpose();
    settings.and_then(|found| read(found.unwrap_or_default())).map_err(|p| p.at(&folder.join(name)))
}
