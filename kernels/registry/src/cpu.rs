//! The CPU's tuned variants, most preferred first.

use crate::Variant;

pub(crate) const TUNED: &[Variant] = &[];
