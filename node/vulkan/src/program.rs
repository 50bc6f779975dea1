//! Dispatches made ready to record: compiled, with their push constants laid out.

use std::sync::Arc;

use lazaret_backend::Fault;
use lazaret_shaders::{Library, ParameterKind};

use crate::api::{PUSH_BYTES, Pipeline, Recorder};
use crate::dispatch::{Argument, Counts, Dispatch, Extent, Place, Traffic};

pub(crate) struct Command {
    pub label: String,
    pub traffic: Traffic,
    pub after_barrier: bool,
    pipeline: Arc<Pipeline>,
    grid: [Extent; 3],
    /// Each at its offset in the push constants.
    arguments: Vec<(usize, Argument)>,
}

pub(crate) type Program = Arc<[Command]>;

impl Command {
    pub(crate) fn new(
        dispatch: Dispatch,
        after_barrier: bool,
        pipeline: Arc<Pipeline>,
        library: &Library,
    ) -> Result<Self, Fault> {
        let arguments = bind(&dispatch, library)?;
        let Dispatch { label, traffic, grid, .. } = dispatch;
        Ok(Self { label, traffic, after_barrier, pipeline, grid, arguments })
    }

    pub(crate) fn record(
        &self,
        recorder: &mut Recorder,
        counts: &Counts,
        address: impl Fn(Place) -> u64,
    ) {
        let mut push = [0; PUSH_BYTES];
        for &(at, argument) in &self.arguments {
            match argument {
                Argument::Count(count) => {
                    push[at..at + 4].copy_from_slice(&(count.of(counts) as u32).to_le_bytes())
                }
                Argument::Reads(place) | Argument::Writes(place) => {
                    push[at..at + 8].copy_from_slice(&address(place).to_le_bytes());
                }
            }
        }
        recorder.dispatch(&self.pipeline, &push, self.grid.map(|extent| extent.of(counts) as u32));
    }
}

/// Finds each argument's offset. A buffer that the dispatch only reads has to be one that the
/// shader cannot write: the barriers rest on that.
pub(crate) fn bind(
    dispatch: &Dispatch,
    library: &Library,
) -> Result<Vec<(usize, Argument)>, Fault> {
    let parameters = library.parameters(&dispatch.shader);
    let bind = |&(name, argument): &(&str, Argument)| {
        let (kind, size) = match argument {
            Argument::Count(_) => (ParameterKind::Count, 4),
            Argument::Reads(_) => (ParameterKind::ReadOnlyBuffer, 8),
            Argument::Writes(_) => (ParameterKind::WritableBuffer, 8),
        };
        let parameter = parameters
            .iter()
            .find(|p| p.name == name && p.kind == kind && p.offset + size <= PUSH_BYTES);
        let missing =
            || Fault::Kernel(format!("{} has no {kind:?} named {name}", dispatch.shader.file));
        Ok((parameter.ok_or_else(missing)?.offset, argument))
    };
    dispatch.arguments.iter().map(bind).collect()
}
