//! Settings in the environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::catalogue::{Catalogue, Setting, nearest};
use super::{CONFIG_VARIABLE, Given, Origin};

/// Those that are read elsewhere, and that no option stands for.
const OTHERS: [&str; 3] = [CONFIG_VARIABLE, "LAZARET_LOG", "LAZARET_ETCD_PASSWORD"];

pub struct Variables(BTreeMap<OsString, OsString>);

impl<T: Into<OsString>> FromIterator<(T, T)> for Variables {
    /// An empty one counts as unset, since that is what a template leaves of a missing value.
    fn from_iter<I: IntoIterator<Item = (T, T)>>(all: I) -> Self {
        let all = all.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self(all.filter(|(name, value)| !value.is_empty() && !is_a_link(name, value)).collect())
    }
}

/// Kubernetes tells every pod of a service named `lazaret` with `LAZARET_PORT=tcp://HOST:PORT`.
fn is_a_link(name: &OsStr, value: &OsStr) -> bool {
    let has_scheme = |scheme: &&str| value.as_bytes().starts_with(scheme.as_bytes());
    name.as_bytes().ends_with(b"_PORT") && ["tcp://", "udp://", "sctp://"].iter().any(has_scheme)
}

impl Variables {
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub(super) fn give(&self, setting: &Setting) -> Option<Given> {
        let name = setting.variable()?;
        let value = self.get(&name)?;
        let values = match setting.is_list() {
            false => vec![value.into()],
            true => (value.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii))
                .filter(|item| !item.is_empty())
                .map(|item| OsStr::from_bytes(item).into())
                .collect(),
        };
        Some(Given { values, origin: Origin::Variable(name) })
    }

    /// Other programs put names here too, so only one that is close to ours draws a warning.
    pub fn misspellings(&self, catalogue: &Catalogue) -> Vec<String> {
        let known = catalogue.in_table(None).into_iter().filter_map(|it| it.variable());
        let known: Vec<_> = known.chain(OTHERS.map(Into::into)).collect();
        (self.0.keys().filter_map(|name| name.to_str()))
            .filter(|name| name.starts_with("LAZARET_") && !known.iter().any(|it| it == name))
            .filter_map(|name| Some((name, nearest(name, &known)?)))
            .map(|(name, meant)| format!("{name:?} means nothing: did you mean {meant}?"))
            .collect()
    }
}
