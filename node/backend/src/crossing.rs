//! What crosses between two back ends that share a model: pages of the cache, and activations.

use crate::{Backend, Fault, PageId, Step};

/// One layer's part of a page, in a layout that belongs to no device.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LayerPage {
    /// The bits of f16 numbers, as `[KV head][position][element]`.
    pub keys: Vec<u16>,
    pub values: Vec<u16>,
    /// As [`lazaret_graph::Projected`] describes it. Empty in a model that has none.
    pub history: Vec<f32>,
}

/// A back end whose cache can be copied, to the bit. No step may be in flight meanwhile.
pub trait Paged: Backend {
    /// A part for each layer. Positions that were never written hold anything.
    fn read_page(&mut self, page: PageId) -> Result<Vec<LayerPage>, Fault>;

    fn write_page(&mut self, page: PageId, layers: &[LayerPage]) -> Result<(), Fault>;
}

/// A back end that can run the layers after a cut.
pub trait Sequel: Paged {
    /// [`Backend::submit`], with the step's rows of each of [`lazaret_graph::Graph::inputs`].
    fn submit_after(&mut self, step: &Step, inputs: &[&[f32]]) -> Result<(), Fault>;
}
