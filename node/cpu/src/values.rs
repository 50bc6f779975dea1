//! The activations: one buffer for each value of the graph, grown as steps need it.

use std::mem;

use lazaret_cpu_kernels::at_least;
use lazaret_graph::{Graph, Op, Value};

pub(crate) struct Values {
    buffers: Vec<Vec<f32>>,
    /// The floats in one row of each.
    row_lengths: Vec<usize>,
    rows: usize,
}

impl Values {
    pub fn new(graph: &Graph) -> Self {
        let row_length = |value| graph.width(value) * graph.vectors_per_row(value);
        let row_lengths: Vec<_> = (0..graph.values.len()).map(Value).map(row_length).collect();
        Self { buffers: vec![Vec::new(); row_lengths.len()], row_lengths, rows: 0 }
    }

    /// The bytes that the buffers reach with so many rows in the body and in the head.
    pub fn bytes(&self, graph: &Graph, body_rows: usize, head_rows: usize) -> u64 {
        let in_body = |value| graph.body.iter().any(|op: &Op| op.writes() == Some(Value(value)));
        let rows = |value| if in_body(value) { body_rows } else { head_rows };
        let floats =
            self.row_lengths.iter().enumerate().map(|(value, length)| rows(value) * length);
        (floats.sum::<usize>() * size_of::<f32>()) as u64
    }

    pub fn set_rows(&mut self, rows: usize) {
        self.rows = rows;
    }

    pub fn get(&self, value: Value) -> &[f32] {
        &self.buffers[value.0][..self.rows * self.row_lengths[value.0]]
    }

    /// Lets `change` alter `value` while it reads the other values.
    pub fn update(&mut self, value: Value, change: impl FnOnce(&Self, &mut [f32])) {
        let buffer = mem::take(&mut self.buffers[value.0]);
        self.fill(value, buffer, change);
    }

    /// Lets `compute` replace the value that `op` writes, which may also be one of its inputs.
    pub fn produce(&mut self, op: &Op, out: Value, compute: impl FnOnce(&Self, &mut [f32])) {
        match op.reads(out) {
            true => self.fill(out, Vec::new(), compute),
            false => self.update(out, compute),
        }
    }

    /// Several different values to write at once.
    pub fn all_mut(&mut self, values: &[Value]) -> Vec<&mut [f32]> {
        let mut buffers: Vec<_> = self.buffers.iter_mut().map(Some).collect();
        let take = |value: &Value| {
            Some(at_least(buffers[value.0].take()?, self.rows * self.row_lengths[value.0]))
        };
        values.iter().filter_map(take).collect()
    }

    /// Keeps only `rows`, which are in rising order, and makes them all the rows.
    pub fn keep(&mut self, rows: &[usize]) {
        for (buffer, &length) in self.buffers.iter_mut().zip(&self.row_lengths) {
            // A shorter buffer has not been written in this step.
            if buffer.len() >= self.rows * length {
                for (to, &from) in rows.iter().enumerate().filter(|&(to, &from)| to != from) {
                    buffer.copy_within(from * length..(from + 1) * length, to * length);
                }
            }
        }
        self.rows = rows.len();
    }

    fn fill(&mut self, value: Value, mut buffer: Vec<f32>, with: impl FnOnce(&Self, &mut [f32])) {
        with(self, at_least(&mut buffer, self.rows * self.row_lengths[value.0]));
        self.buffers[value.0] = buffer;
    }
}
