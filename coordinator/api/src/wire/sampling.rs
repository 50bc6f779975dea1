//! The settings that every dialect spells alike.
//!
//! They are read in a pass of their own: `serde(flatten)` would lose the path to a mistake.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Number;

use super::{TextOrList, at_most, count, not_one_of, read_body, within};
use crate::{ApiError, Settings, limits};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SamplingFields {
    #[schemars(range(min = 0, max = 2))]
    temperature: Option<f32>,
    /// 0 and -1 keep every token.
    #[schemars(range(min = -1))]
    top_k: Option<i64>,
    #[schemars(range(min = 0, max = 1))]
    top_p: Option<f32>,
    #[schemars(range(min = 0, max = 1))]
    min_p: Option<f32>,
    #[schemars(range(min = 0.01, max = 10))]
    repetition_penalty: Option<f32>,
    #[schemars(range(min = -2, max = 2))]
    frequency_penalty: Option<f32>,
    #[schemars(range(min = -2, max = 2))]
    presence_penalty: Option<f32>,
    /// From -100 to 100, by token id.
    logit_bias: Option<BTreeMap<String, f32>>,
    #[schemars(with = "Option<i64>")]
    seed: Option<Number>,
    /// End tokens do not end the answer.
    ignore_eos: Option<bool>,
    /// Requests share cached prefixes only if their salts are equal.
    cache_salt: Option<String>,
}

impl SamplingFields {
    pub fn read(body: &[u8]) -> Result<Settings, ApiError> {
        let wire: Self = read_body(body)?;
        let cache_salt = wire.cache_salt.unwrap_or_default().into_bytes();
        at_most("cache_salt", cache_salt.len(), limits::CACHE_SALT_BYTES, "bytes")?;
        Ok(Settings {
            temperature: within("temperature", wire.temperature, 0.0..=2.0)?,
            top_k: count("top_k", wire.top_k, -1)?,
            top_p: within("top_p", wire.top_p, 0.0..=1.0)?,
            min_p: within("min_p", wire.min_p, 0.0..=1.0)?,
            repetition_penalty: within("repetition_penalty", wire.repetition_penalty, 0.01..=10.0)?,
            frequency_penalty: within("frequency_penalty", wire.frequency_penalty, -2.0..=2.0)?,
            presence_penalty: within("presence_penalty", wire.presence_penalty, -2.0..=2.0)?,
            logit_bias: logit_bias(wire.logit_bias.unwrap_or_default())?,
            seed: wire.seed.as_ref().map(seed).transpose()?,
            ignore_eos: wire.ignore_eos.unwrap_or(false),
            cache_salt,
            ..Settings::default()
        })
    }
}

pub(crate) fn read_stop(
    param: &str,
    wire: Option<TextOrList<String>>,
) -> Result<Vec<String>, ApiError> {
    let mut given = match wire {
        None => Vec::new(),
        Some(TextOrList::Text(one)) => vec![one],
        Some(TextOrList::List(many)) => many,
    };
    at_most(param, given.len(), limits::STOP_STRINGS, "strings")?;
    let longest = given.iter().map(String::len).max().unwrap_or(0);
    at_most(param, longest, limits::STOP_STRING_BYTES, "bytes in one string")?;
    // Forms send an empty one for a box left blank.
    given.retain(|stop| !stop.is_empty());
    Ok(given)
}

fn logit_bias(biases: BTreeMap<String, f32>) -> Result<BTreeMap<u32, f32>, ApiError> {
    at_most("logit_bias", biases.len(), limits::BIASED_TOKENS, "tokens")?;
    let read = |(key, bias): (String, f32)| {
        let token = key.parse().map_err(|_| not_one_of("logit_bias", &key, "a token id"))?;
        within("logit_bias", Some(bias), -100.0..=100.0)?;
        Ok((token, bias))
    };
    biases.into_iter().map(read).collect()
}

fn seed(number: &Number) -> Result<u64, ApiError> {
    (number.as_u64().or(number.as_i64().map(i64::cast_unsigned)))
        .ok_or_else(|| ApiError::invalid("seed", format!("{number} is not a 64-bit integer")))
}
