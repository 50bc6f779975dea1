//! Which variants are turned on or off by name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{BackendKind, Variant};

/// Settings for tuned variants. One that is not named is on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags(BTreeMap<String, bool>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagError {
    #[error("{0:?} is not a kernel setting: write NAME=on or NAME=off")]
    Malformed(String),
    #[error("there is no kernel {name:?}: did you mean {nearest}?")]
    Unknown { name: String, nearest: &'static str },
    #[error("{0} is a plain kernel, which other kernels fall back to: it cannot be turned off")]
    Plain(&'static str),
}

impl Flags {
    /// Every tuned variant of `backend` off, which leaves the plain ones.
    pub fn all_off(backend: BackendKind) -> Self {
        Self(backend.tuned().iter().map(|variant| (variant.name.to_owned(), false)).collect())
    }

    /// Sets a variant of either back end, so that one command line suits any device.
    pub fn set(&mut self, name: &str, on: bool) -> Result<(), FlagError> {
        let all = || BackendKind::ALL.into_iter().flat_map(BackendKind::variants);
        let Some(variant) = all().find(|variant| variant.name == name) else {
            let nearest = all().map(|v| v.name).min_by_key(|v| strsim::levenshtein(v, name));
            return Err(FlagError::Unknown { name: name.into(), nearest: nearest.unwrap_or("") });
        };
        if variant.is_plain() && !on {
            return Err(FlagError::Plain(variant.name));
        }
        self.0.insert(name.to_owned(), on);
        Ok(())
    }

    /// Sets a part of the names of HRX's kernels, which the registry does not list.
    pub fn set_substring(&mut self, substring: &str, on: bool) {
        self.0.insert(substring.to_owned(), on);
    }

    /// Every setting, in order of name.
    pub fn settings(&self) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().map(|(name, &on)| (name.as_str(), on))
    }

    /// Applies `NAME=on` or `NAME=off`.
    pub fn apply(&mut self, setting: &str) -> Result<(), FlagError> {
        match setting.split_once('=') {
            Some((name, "on")) => self.set(name, true),
            Some((name, "off")) => self.set(name, false),
            _ => Err(FlagError::Malformed(setting.to_owned())),
        }
    }

    /// The setting that names this variant, if there is one.
    pub fn get(&self, name: &str) -> Option<bool> {
        self.0.get(name).copied()
    }

    /// Whether `variant` may run: it is not off, and neither is the one that it builds on.
    pub fn allow(&self, variant: &Variant) -> bool {
        let on = |name| self.get(name).unwrap_or(true);
        variant.is_plain() || (on(variant.name) && variant.builds_on.is_none_or(on))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_kernel_is_refused_with_the_nearest_name() {
        let error = Flags::default().apply("decode_spilt=off").unwrap_err();
        assert_eq!(
            error.to_string(),
            "there is no kernel \"decode_spilt\": did you mean decode_split?"
        );
    }

    #[test]
    fn a_plain_kernel_cannot_be_turned_off() {
        assert_eq!(Flags::default().apply("plain_norm=off"), Err(FlagError::Plain("plain_norm")));
    }

    #[test]
    fn a_setting_is_on_or_off() {
        for setting in ["decode_split", "decode_split=0", ""] {
            assert_eq!(Flags::default().apply(setting), Err(FlagError::Malformed(setting.into())));
        }
    }

    #[test]
    fn turning_a_variant_off_takes_along_those_that_build_on_it() {
        let mut flags = Flags::default();
        let fused = BackendKind::Vulkan.variant("decode_split_rope").unwrap();
        assert!(flags.allow(fused));
        flags.apply("decode_split=off").unwrap();
        assert!(!flags.allow(fused));
    }
}
