//! The model card from the small files of a folder.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::tokenizer::{Extras, Tokenizer};
use super::with_json;
use crate::config::Config;
use crate::settings::Settings;
use crate::{Card, ModelError, Problem, SamplingDefaults, card};

#[derive(Deserialize)]
#[serde(untagged, expecting = "a template, or a list of named templates")]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

pub(super) fn read(folder: &Path, config: &Settings, sizes: &Config) -> Result<Card, ModelError> {
    let vocab = sizes.vocab;
    let (extras, templates, add_bos, stated) = with_json(folder, "tokenizer_config.json", |s| {
        let templates: Option<Templates> = s.optional("chat_template")?;
        Ok((Extras::read(&s)?, templates, s.optional("add_bos_token")?, bos_and_eos(&s)))
    })?;
    let mapped = with_json(folder, "special_tokens_map.json", |s| Ok(bos_and_eos(&s)))?;
    let (sampling, mut ends) =
        with_json(folder, "generation_config.json", |s| Ok((sampling(&s)?, end_ids(&s))))?;
    let tokenizer = Tokenizer::open(folder, extras, vocab)?;

    let by_id = |key: &str| {
        let id = u32::try_from(config.value(key)?.as_u64()?).ok()?;
        Some(tokenizer.added.get(&id)?.content.clone())
    };
    let leading = tokenizer.leading_token().map(str::to_owned);
    let add_bos = add_bos.unwrap_or(leading.is_some() || tokenizer.is_sentencepiece_model);
    let bos_token = stated.0.or(mapped.0).or(leading);
    // Qwen's `config.json` names a BOS that its tokenizer does not use.
    let bos_token = bos_token.or_else(|| by_id("bos_token_id").filter(|_| add_bos));
    let eos_token = stated.1.or(mapped.1).or_else(|| by_id("eos_token_id"));
    ends.extend(end_ids(config));
    ends.extend(eos_token.as_deref().and_then(|text| tokenizer.id(text)));
    let control = tokenizer.added.iter().filter(|(_, token)| token.special);
    let end_tokens =
        card::end_tokens(ends, control.map(|(&id, t)| (id, t.content.as_str())), vocab);

    let template = |file: &str, name: &str| {
        Ok::<_, ModelError>(text_file(folder, file)?.or_else(|| match &templates {
            Some(Templates::One(template)) if name == "default" => Some(template.clone()),
            Some(Templates::Named(all)) => {
                all.iter().find(|named| named.name == name).map(|named| named.template.clone())
            }
            _ => None,
        }))
    };
    Ok(Card {
        embedding_length: sizes.hidden,
        appended_token: tokenizer.trailing_token().and_then(|text| tokenizer.id(text)),
        embeddings_only: with_json(folder, "1_Pooling/config.json", |s| pools_last_token(&s))?,
        chat_template: template("chat_template.jinja", "default")?,
        tool_chat_template: template("additional_chat_templates/tool_use.jinja", "tool_use")?,
        tokenizer_json: Value::Object(tokenizer.json.0).to_string(),
        add_bos: add_bos && bos_token.is_some(),
        bos_token,
        eos_token,
        end_tokens,
        sampling,
    })
}

/// Reads what sentence-transformers saves. Any other pooling would give wrong embeddings.
fn pools_last_token(settings: &Settings) -> Result<bool, Problem> {
    let switched_on = settings.0.iter().filter(|(_, value)| **value == true);
    let modes = switched_on.filter_map(|(key, _)| key.strip_prefix("pooling_mode_"));
    let mut modes = modes.chain(settings.value("pooling_mode").and_then(Value::as_str)).peekable();
    let pools = modes.peek().is_some();
    match modes.find(|&mode| mode != "lasttoken") {
        Some(other) => Err(Problem::unsupported("pooling", other, ["lasttoken"])),
        None => Ok(pools),
    }
}

fn text_file(folder: &Path, name: &str) -> Result<Option<String>, ModelError> {
    let Some(file) = super::optional(folder, name)? else { return Ok(None) };
    let not_text = |error| Problem::Invalid(format!("it is not UTF-8: {error}")).at(&file.path);
    let text = str::from_utf8(&file.bytes).map_err(not_text)?;
    // As Python reads text, so that a checkout on Windows gives the same prompts.
    Ok(Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")))
}

/// Each is a string, or an object with the string in it.
fn bos_and_eos(settings: &Settings) -> (Option<String>, Option<String>) {
    let text = |key| {
        let token = settings.value(key)?;
        token.as_str().or(token["content"].as_str()).map(str::to_owned)
    };
    (text("bos_token"), text("eos_token"))
}

/// One id, or a list of them.
fn end_ids(settings: &Settings) -> Vec<u32> {
    let Some(stated) = settings.value("eos_token_id") else { return Vec::new() };
    let ids = stated.as_array().map_or(std::slice::from_ref(stated), Vec::as_slice);
    ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

fn sampling(settings: &Settings) -> Result<SamplingDefaults, Problem> {
    let [temperature, top_p, min_p, penalty] =
        ["temperature", "top_p", "min_p", "repetition_penalty"].map(|key| settings.optional(key));
    Ok(SamplingDefaults::new(settings.optional("top_k")?, [temperature?, top_p?, min_p?, penalty?]))
}
