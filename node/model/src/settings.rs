//! Named values from a JSON file or a GGUF header, read with errors that name the key.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Problem;

#[derive(Default)]
pub(crate) struct Settings(pub Map<String, Value>);

impl Settings {
    pub fn parse(json: &[u8]) -> Result<Self, Problem> {
        // Editors on Windows put a byte-order mark in front.
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        serde_json::from_slice(json).map(Self).map_err(|error| {
            crate::mapped::stand_in(json).unwrap_or_else(|| {
                Problem::Invalid(format!("it is no JSON object in UTF-8: {error}"))
            })
        })
    }

    /// A null counts as absent.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Problem> {
        let wrong = |error| Problem::Invalid(format!("its setting {key:?} is wrong: {error}"));
        self.value(key).map(|value| T::deserialize(value).map_err(wrong)).transpose()
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T, Problem> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, Problem> {
        self.optional(key)?.ok_or_else(|| Problem::Missing { what: "setting", name: key.into() })
    }

    /// Refuses a setting that would change the arithmetic in a way that no kernel follows.
    pub fn only(&self, key: &str, supported: impl Into<Value>) -> Result<(), Problem> {
        let supported = supported.into();
        let same_number = |v: &Value| v.as_f64().is_some_and(|x| Some(x) == supported.as_f64());
        match self.value(key) {
            Some(value) if *value != supported && !same_number(value) => {
                let plain = |v: &Value| v.as_str().map_or_else(|| v.to_string(), str::to_owned);
                let setting = format!("{key} = {}", plain(value));
                Err(Problem::unsupported("setting", &setting, [plain(&supported).as_str()]))
            }
            _ => Ok(()),
        }
    }
}
