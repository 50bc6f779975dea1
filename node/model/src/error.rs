//! Why a model was refused.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A problem, and the file or folder that has it.
#[derive(Debug, thiserror::Error)]
#[error("{} {problem}", path.display())]
pub struct ModelError {
    pub path: PathBuf,
    pub problem: Problem,
}

/// Each reads as the rest of a sentence that starts with the file's name. Names that come from the
/// file are escaped, so that they cannot forge a line of a log.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("ends at {} but its tensors need {}: download it again", Size(*has), Size(*needs))]
    CutOff { has: u64, needs: u64 },
    #[error("ends at {}, inside its header: download it again", Size(*has))]
    CutOffInHeader { has: u64 },
    #[error("is a web page, not a model: download the file itself, not the page that shows it")]
    WebPage,
    #[error("is a Git LFS pointer, not a model: run `git lfs pull` in its repository")]
    LfsPointer,
    #[error("is not a model: give a .gguf file, or a folder with config.json and safetensors")]
    NotAModel,
    #[error("is missing: it is shard {number} of {count}, and all must be in one folder")]
    MissingShard { number: usize, count: usize },
    #[error("has a header that claims {count} {what}, which no model has: the file is damaged")]
    Implausible { count: u64, what: &'static str },
    #[error(
        "has the {what} {name:?}, which is not supported (supported: {supported}){}",
        way_round(what)
    )]
    Unsupported { what: &'static str, name: String, supported: String },
    #[error("has no {what} {name:?}")]
    Missing { what: &'static str, name: String },
    #[error("needs {} of memory to join its experts, and {} is free: use a GGUF file of it",
        Size(*needed), Size(*free))]
    ExpertsDoNotFit { needed: u64, free: u64 },
    #[error("cannot be loaded: {0}")]
    Invalid(String),
}

impl Problem {
    pub(crate) fn at(self, path: &Path) -> ModelError {
        ModelError { path: path.to_owned(), problem: self }
    }

    pub(crate) fn unsupported<'a>(
        what: &'static str,
        name: &str,
        supported: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let supported = supported.into_iter().collect::<Vec<_>>().join(", ");
        Self::Unsupported { what, name: name.chars().take(200).collect(), supported }
    }
}

/// Returns [`Problem::Invalid`] unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Problem::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;

fn way_round(unsupported: &str) -> &'static str {
    match unsupported {
        "architecture" | "tensor type" => {
            ": if llama.cpp has it, serve a GGUF file of the model with --engine llama-server"
        }
        _ => "",
    }
}

struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The exact count stays, since a download may lack only its last few bytes.
        match self.0 {
            bytes @ 1_000_000_000.. => write!(f, "{:.1} GB ({bytes} bytes)", bytes as f64 / 1e9),
            bytes @ 1_000_000.. => write!(f, "{:.1} MB ({bytes} bytes)", bytes as f64 / 1e6),
            bytes => write!(f, "{bytes} bytes"),
        }
    }
}
