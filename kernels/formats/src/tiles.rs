//! The layout of weights on a GPU.
