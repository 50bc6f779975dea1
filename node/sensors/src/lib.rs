//! What the system says of a GPU.
