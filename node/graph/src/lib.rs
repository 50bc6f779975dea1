//! A model as the back ends see it: a list of operations over weights, with no file format, no
//! device and no choice of kernel. Depends on the kernels' formats and registry alone.

mod convolve;
mod cut;
mod op;
mod tensor;

pub use convolve::{Convolve, Delay, HISTORY, Projected, Side};
pub use lazaret_formats::WeightType;
pub use op::{
    Add, Affine, Attention, Embed, ExpertSum, HeadNorm, KvWrite, MatMul, Norm, Op, Route, SwiGlu,
};
pub use tensor::{Tensor, TensorId};

/// A model, checked by whoever built it: every id is in range, every shape agrees with its use,
/// every width is a multiple of 32 (the router's and the logits' aside), and a head is a multiple
/// of 32 and at most 256 wide.
#[derive(Clone, Debug)]
pub struct Graph {
    pub tensors: Vec<Tensor>,
    /// The activations. Layers reuse them, so a back end keeps one buffer for each.
    pub values: Vec<ValueShape>,
    /// From tokens to the last layer's residual. Runs for every row.
    pub body: Vec<Op>,
    /// From that residual to a token. Runs for the rows that want an output.
    pub head: Vec<Op>,
    /// The value that the body leaves and the head reads.
    pub residual: Value,
    pub attention: AttentionShape,
    pub rope: Rope,
    /// How many experts each row takes. Zero in a dense model.
    pub experts_used: usize,
    pub vocab: usize,
    /// The longest sequence that the model is made for, RoPE scaling included.
    pub trained_context: usize,
}

/// An activation: an index into [`Graph::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueShape {
    pub width: usize,
    /// Whether a row holds one vector for each expert that it took, in router rank.
    pub per_expert: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionShape {
    pub layers: usize,
    pub heads: usize,
    /// Query head `h` reads KV head `h / (heads / kv_heads)`.
    pub kv_heads: usize,
    pub head_dim: usize,
    /// Whether a page keeps a history beside its keys and values. See [`Projected`].
    pub has_history: bool,
}

/// The rotation of Q and K, with any scaling (Llama 3's, YaRN) already worked in.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    pub pairing: RopePairing,
    /// Radians a position, for each pair that turns. With fewer than `head_dim / 2` of them, the
    /// pairs fill the start of a head and the rest is left as it is.
    pub frequencies: Vec<f32>,
    /// Multiplies both cosine and sine. One, except under YaRN.
    pub magnitude: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopePairing {
    /// Pair `i` is elements `2i` and `2i + 1`, as in a llama GGUF.
    Neighbours,
    /// Pair `i` is elements `i` and `i + pairs`.
    Halves,
}

impl Graph {
    pub fn tensor(&self, id: TensorId) -> &Tensor {
        &self.tensors[id.0]
    }

    pub fn width(&self, value: Value) -> usize {
        self.values[value.0].width
    }

    /// How many vectors of `value` each row holds.
    pub fn vectors_per_row(&self, value: Value) -> usize {
        if self.values[value.0].per_expert { self.experts_used } else { 1 }
    }

    pub fn bytes_of<'a>(&self, tensors: impl IntoIterator<Item = &'a TensorId>) -> usize {
        tensors.into_iter().map(|&id| self.tensor(id).bytes()).sum()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.bytes() as u64).sum()
    }
}

impl AttentionShape {
    /// The query heads that share a KV head.
    pub fn group(&self) -> usize {
        self.heads / self.kv_heads
    }

    /// The cache for one token: K and V, in f16, in every layer.
    pub fn kv_bytes_per_token(&self) -> u64 {
        (self.layers * self.kv_heads * self.head_dim) as u64 * 4
    }

    /// The floats that a layer's history keeps of one position: Q, K and V, or none.
    pub fn history_width(&self) -> usize {
        if self.has_history { (self.heads + 2 * self.kv_heads) * self.head_dim } else { 0 }
    }

    /// One page's history, in every layer.
    pub fn history_bytes_per_page(&self) -> u64 {
        (self.layers * HISTORY * self.history_width()) as u64 * 4
    }
}
