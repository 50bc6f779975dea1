//! The one kernel of AMD's HRX runtime that is known by name. It is llama-server's code, and no
//! plan here binds it: it is listed so that it can be suspected and blamed like any other.

use crate::{Stage, Variant};

pub(crate) const TUNED: &[Variant] = &[Variant {
    name: "decode_split",
    summary: "HRX's attention for generated tokens, split along the cache",
    stages: &[Stage::Generated],
    covers: &[],
    needs: &[],
    builds_on: None,
    fallback: Some("flash_attention"),
}];
