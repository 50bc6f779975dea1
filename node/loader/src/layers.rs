//! The value of `-ngl`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// How many of a model's layers go on the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuLayers {
    #[default]
    All,
    /// As many as fit.
    Auto,
    Count(usize),
}

impl FromStr for GpuLayers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "all" => Ok(Self::All),
            // llama.cpp's number for it.
            "auto" | "-1" => Ok(Self::Auto),
            _ => text.parse().map(Self::Count).map_err(|_| "write a number of layers, auto or all"),
        }
    }
}
