//! Where a setting came from, and what can be wrong with one.

use std::path::PathBuf;
use std::{fmt, io};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Variable(String),
    Line(PathBuf, usize),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => f.write_str(name),
            Self::Line(path, line) => write!(f, "{}, line {line}", path.display()),
        }
    }
}

/// None of these quotes a line of the file, which may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("cannot read the settings in {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{origin}: this is not TOML: {why}")]
    Syntax { origin: Origin, why: String },
    #[error("{origin}: there is no setting {key:?}{hint}")]
    Unknown { origin: Origin, key: String, hint: String },
    #[error("{origin}: {key} is set twice")]
    Repeated { origin: Origin, key: String },
    #[error("{origin}: {what}: {why}")]
    Value { origin: Origin, what: String, why: String },
}
