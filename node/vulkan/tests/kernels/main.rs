//! Every kernel against the CPU's plain ones, on the best Vulkan device: a GPU, or else lavapipe.

#![cfg(test)]

mod vulkan {
    mod attention;
    mod harness;
    mod products;
    mod same_bits;
    mod sampling;
}
