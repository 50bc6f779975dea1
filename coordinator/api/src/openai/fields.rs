//! Reads a body so that each error names the parameter at fault.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::error::excerpt;
use crate::{ApiError, ErrorKind};

pub(super) fn read_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let not_json = |why: &dyn Display| {
        ApiError::new(ErrorKind::Invalid, format!("The body is not a JSON object: {why}."))
    };
    // serde would read an array as a struct's fields in order.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(not_json(&"it does not begin with '{'"));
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

pub(super) fn required<T>(param: &str, value: Option<T>) -> Result<T, ApiError> {
    value.ok_or_else(|| ApiError::invalid(param, "it is required"))
}

pub(super) fn within<T: PartialOrd + Display>(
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

pub(super) fn at_most(param: &str, count: usize, limit: usize, of: &str) -> Result<(), ApiError> {
    if count > limit {
        return Err(ApiError::invalid(
            param,
            format!("it has {count} {of} and the limit is {limit}"),
        ));
    }
    Ok(())
}

/// Unlike an untagged enum, this keeps the path to a mistake inside the list.
pub(super) enum TextOrList<T> {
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
