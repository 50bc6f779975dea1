//! The rules as they come out on HRX, where a name is any part of a kernel's and `decode_split`
//! is off by default. The user's own value of HRX's variable comes before them all.

use std::collections::{BTreeMap, BTreeSet};

use lazaret_backend::{BackendKind, Flags};
use lazaret_llama_server::{
    DECODE_SPLIT, DISABLE_DISPATCH, Dispatch, ONEBIT_DECODE_SPLIT, Options,
};
use lazaret_proto::Kernel;

use super::rules::Rules;

impl Rules<'_> {
    pub(super) fn hrx_flags(&self, lane: &Options) -> Flags {
        let mut flags = Flags::default();
        if lane.backend() == BackendKind::Hrx {
            let off = self.hrx_names().into_iter().filter(|name| !self.hrx_setting(lane, name).on);
            off.for_each(|name| flags.set_substring(name, false));
        }
        flags
    }

    pub(super) fn hrx_kernels(&self, lane: &Options) -> BTreeMap<String, Kernel> {
        if !lane.device.is_hrx() {
            return BTreeMap::new();
        }
        let (flags, dispatch) = (self.hrx_flags(lane), &lane.dispatch);
        let kernel = |name: &str| {
            let mut kernel = self.hrx_setting(lane, name);
            let item = dispatch.disabled_by(&flags, name);
            if dispatch.pinned.is_some() {
                (kernel.reason, kernel.pinned) = (format!("pinned by {DISABLE_DISPATCH}"), true);
            } else if let (true, Some(item)) = (kernel.on, item) {
                kernel.reason = format!("its name holds {item}, which is off");
            }
            let summary = BackendKind::Hrx.variant(name).filter(|variant| !variant.is_plain());
            let summary = summary.map_or("HRX's kernels with this in their names", |v| v.summary);
            let (on, blamed_in) = (item.is_none(), self.blamed_in(name));
            (name.to_owned(), Kernel { on, blamed_in, summary: summary.into(), ..kernel })
        };
        let listed = dispatch.disabled(&flags).into_iter().filter(|i| Dispatch::is_substring(i));
        self.hrx_names().into_iter().chain(listed).map(kernel).collect()
    }

    fn hrx_names(&self) -> BTreeSet<&str> {
        let fleet = self.journal.rules.iter().map(|rule| &*rule.kernel);
        let names = self.own.settings().map(|(name, _)| name).chain(fleet).chain([DECODE_SPLIT]);
        names.filter(|name| Dispatch::is_substring(name)).collect()
    }

    /// The variable's 1 only replaces the default, so that blame can still mend the node.
    fn hrx_setting(&self, lane: &Options, name: &str) -> Kernel {
        let asked = lane.dispatch.decode_split.filter(|_| name == DECODE_SPLIT);
        let is_own = self.own.get(name).is_some();
        let (on, reason) = match (self.setting(name), asked) {
            (_, Some(false)) if !is_own => (false, format!("pinned by {ONEBIT_DECODE_SPLIT}=0")),
            (Some(setting), _) => setting,
            (None, Some(_)) => (true, format!("set by {ONEBIT_DECODE_SPLIT}=1")),
            (None, None) if name == DECODE_SPLIT => (false, "the default on HRX".into()),
            (None, None) => (true, "the default".into()),
        };
        Kernel { on, reason, pinned: is_own || asked == Some(false), ..Kernel::default() }
    }
}
