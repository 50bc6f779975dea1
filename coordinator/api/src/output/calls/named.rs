//! A call whose name stands bare before its arguments: `f[ARGS]{…}`.

use super::{Parts, Progress};
use crate::json_scan::JsonScan;
use crate::limits::TOOL_NAME_BYTES;

#[derive(Default)]
pub(super) struct NamedCall {
    /// The name, and the markers and id that follow it.
    head: String,
    scan: JsonScan,
}

impl NamedCall {
    pub fn push(&mut self, character: char, parts: &mut Parts) -> Progress {
        if self.scan.depth == 0 {
            if character != '{' {
                self.head.push(character);
                let is_too_long = self.head.len() > 2 * TOOL_NAME_BYTES;
                return if is_too_long { Progress::NoCall } else { Progress::Going };
            }
            let name = self.head.split('[').next().unwrap_or_default().trim();
            if name.is_empty() || name.contains(char::is_whitespace) {
                return Progress::NoCall;
            }
            parts.call(name);
        }
        self.scan.push(character);
        parts.argument_character(character);
        if self.scan.depth == 0 { Progress::Whole } else { Progress::Going }
    }
}
