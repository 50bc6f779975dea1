//! HRX's one switch for its kernels: a list of substrings of their names, read once at start.

use std::env::{VarError, var};

use lazaret_backend::Flags;
use serde::{Deserialize, Serialize};

pub const DISABLE_DISPATCH: &str = "GGML_HRX_DISABLE_DISPATCH";
pub const ONEBIT_DECODE_SPLIT: &str = "ONEBIT_HRX_DECODE_SPLIT";
pub const DECODE_SPLIT: &str = "decode_split";

const DECODE_SPLIT_IN_FULL: &str = "flash_attention_decode_split";

/// It masks by position alone, so in a cache that slots share it reads other requests' tokens.
pub(crate) const ONE_SEQUENCE_ATTENTION: &str = "qwen.attention";

/// What the node's environment says of HRX's kernels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dispatch {
    /// The user's own list, which nothing changes.
    pub pinned: Option<String>,
    pub decode_split: Option<bool>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DispatchError {
    #[error("{ONEBIT_DECODE_SPLIT} is {0:?}: set it to 1 (decode_split on) or 0 (off)")]
    NotZeroOrOne(String),
    #[error("{0} is not UTF-8")]
    NotText(&'static str),
    #[error("{0:?} is not a kernel setting: write NAME=on or NAME=off, with no comma or space")]
    Malformed(String),
}

impl Dispatch {
    pub fn from_environment() -> Result<Self, DispatchError> {
        let read = |name| match var(name) {
            Err(VarError::NotUnicode(_)) => Err(DispatchError::NotText(name)),
            value => Ok(value.ok()),
        };
        let decode_split = match read(ONEBIT_DECODE_SPLIT)?.as_deref() {
            None | Some("") => None,
            Some("1") => Some(true),
            Some("0") => Some(false),
            Some(other) => return Err(DispatchError::NotZeroOrOne(other.into())),
        };
        Ok(Self { pinned: read(DISABLE_DISPATCH)?, decode_split })
    }

    /// Whether `text` can be one item of the list.
    pub fn is_substring(text: &str) -> bool {
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')
    }

    /// Applies `SUBSTRING=on` or `SUBSTRING=off`.
    pub fn apply(flags: &mut Flags, setting: &str) -> Result<(), DispatchError> {
        match setting.rsplit_once('=').filter(|(name, _)| Self::is_substring(name)) {
            Some((name, "on")) => flags.set_substring(name, true),
            Some((name, "off")) => flags.set_substring(name, false),
            _ => return Err(DispatchError::Malformed(setting.into())),
        }
        Ok(())
    }

    /// The items of the list under these flags.
    pub fn disabled<'a>(&'a self, flags: &'a Flags) -> Vec<&'a str> {
        match &self.pinned {
            Some(list) => list.split(',').filter(|item| !item.is_empty()).collect(),
            None => flags.settings().filter(|&(_, on)| !on).map(|(name, _)| name).collect(),
        }
    }

    /// The item that turns `kernel` off, if one does.
    pub fn disabled_by<'a>(&'a self, flags: &'a Flags, kernel: &str) -> Option<&'a str> {
        let name = if kernel == DECODE_SPLIT { DECODE_SPLIT_IN_FULL } else { kernel };
        self.disabled(flags).into_iter().find(|item| name.contains(item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_turns_off_every_name_that_holds_it_in_the_same_case() {
        let (list, flags) = (Some("Rope,,attention".to_owned()), Flags::default());
        let dispatch = Dispatch { pinned: list, decode_split: None };
        assert_eq!(dispatch.disabled_by(&flags, DECODE_SPLIT), Some("attention"));
        assert_eq!(dispatch.disabled_by(&flags, "rope"), None);
    }

    #[test]
    fn a_setting_cannot_add_a_second_item_to_the_list() {
        for setting in ["a,b=off", "=off", "a b=off", "a=0", "a"] {
            let refusal = Dispatch::apply(&mut Flags::default(), setting);
            assert_eq!(refusal, Err(DispatchError::Malformed(setting.into())));
        }
    }
}
