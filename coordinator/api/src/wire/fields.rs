//! Reads a body so that each error names the parameter at fault.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::error::excerpt;
use crate::json_scan::measure;
use crate::{ApiError, ErrorKind, limits};

pub(crate) fn read_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let not_json = |why: &dyn Display| {
        ApiError::new(ErrorKind::Invalid, format!("The body is not a JSON object: {why}."))
    };
    // serde would read an array as a struct's fields in order.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(not_json(&"it does not begin with '{'"));
    }
    if body.len() > 2 * limits::JSON_VALUES && measure(body).0 > limits::JSON_VALUES {
        let message = format!("The body is over the limit of {} JSON values.", limits::JSON_VALUES);
        return Err(ApiError::new(ErrorKind::TooLarge, message));
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let why = error.inner().to_string();
        if !error.inner().is_data() || error.path().iter().len() == 0 {
            return not_json(&excerpt(&why));
        }
        let problem = why.rsplit_once(" at line ").map_or(&*why, |(problem, _)| problem);
        ApiError::invalid(excerpt(&error.path().to_string()), excerpt(problem))
    })?;
    json.end().map_err(|error| not_json(&error))?;
    Ok(value)
}

pub(crate) fn required<T>(param: &str, value: Option<T>) -> Result<T, ApiError> {
    value.ok_or_else(|| ApiError::invalid(param, "it is required"))
}

pub(crate) fn within<T: PartialOrd + Display>(
    param: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, ApiError> {
    match value {
        Some(value) if !range.contains(&value) => {
            let (low, high) = range.into_inner();
            Err(ApiError::invalid(param, format!("{value} is not between {low} and {high}")))
        }
        _ => Ok(value),
    }
}

pub(crate) fn at_most(param: &str, count: usize, limit: usize, of: &str) -> Result<(), ApiError> {
    if count > limit {
        return Err(ApiError::invalid(
            param,
            format!("it has {count} {of} and the limit is {limit}"),
        ));
    }
    Ok(())
}

pub(crate) fn some_within<T>(
    param: &str,
    list: Option<Vec<T>>,
    limit: usize,
) -> Result<Vec<T>, ApiError> {
    let list = required(param, list)?;
    if list.is_empty() {
        return Err(ApiError::invalid(param, "there must be at least one"));
    }
    at_most(param, list.len(), limit, "entries")?;
    Ok(list)
}

/// A count with no upper limit: one too large to matter is as good as the largest.
pub(crate) fn count(param: &str, value: Option<i64>, least: i64) -> Result<Option<u32>, ApiError> {
    match value {
        Some(low) if low < least => {
            Err(ApiError::invalid(param, format!("{low} is below {least}")))
        }
        _ => Ok(value.map(|count| count.clamp(0, u32::MAX.into()) as u32)),
    }
}

/// Takes each parameter, what it would ask for, and whether it does.
pub(crate) fn refuse_any(asks: &[(&str, &str, bool)]) -> Result<(), ApiError> {
    match asks.iter().find(|&&(_, _, asked)| asked) {
        Some((param, what, _)) => Err(ApiError::unsupported(param, what)),
        None => Ok(()),
    }
}

pub(crate) fn not_one_of(param: &str, given: &str, known: &str) -> ApiError {
    ApiError::invalid(param, format!("{:?} is not {known}", excerpt(given)))
}

/// For a part, a block or a tool whose `type` is one that only a hosted service has.
pub(crate) fn unsupported_type(param: &str, given: &str, known: &str) -> ApiError {
    ApiError::unsupported(&format!("{param}.type"), format!("{:?}, only {known}", excerpt(given)))
}

// Unlike an untagged enum, this keeps the path to a mistake inside the list.
#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub(crate) enum TextOrList<T> {
    Text(String),
    List(Vec<T>),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOrList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = TextOrList<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOrList::Text(text.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(TextOrList::List)
            }
        }

        deserializer.deserialize_any(Either(PhantomData))
    }
}
