//! The CPU as one of two back ends that share a model.

use lazaret_backend::{Fault, LayerPage, PageId, Paged, Sequel, Step};
use lazaret_graph::Value;

use super::CpuBackend;

impl CpuBackend {
    /// Runs the layers before a cut, and gives every row of each of the values that cross it.
    pub fn run_before(&mut self, step: &Step, crossing: &[Value]) -> Result<Vec<&[f32]>, Fault> {
        step.check(&self.limits, self.graph.vocab)?;
        self.forward(step);
        self.pool.rest();
        Ok(crossing.iter().map(|&value| self.values.get(value)).collect())
    }
}

impl Sequel for CpuBackend {
    fn submit_after(&mut self, step: &Step, inputs: &[&[f32]]) -> Result<(), Fault> {
        self.require_idle()?;
        step.check(&self.limits, self.graph.vocab)?;
        step.check_inputs(&self.graph, &self.inputs, inputs)?;
        self.values.set_rows(step.rows());
        for (&value, rows) in self.inputs.iter().zip(inputs) {
            self.values.update(value, |_, own| own.copy_from_slice(rows));
        }
        self.forward(step);
        self.finished = Some(self.outputs(step));
        self.pool.rest();
        Ok(())
    }
}

impl Paged for CpuBackend {
    fn read_page(&mut self, PageId(page): PageId) -> Result<Vec<LayerPage>, Fault> {
        let mut layers = vec![LayerPage::default(); self.graph.attention.layers];
        self.pool.chunks(&mut layers, 1, |layer, own| {
            let [keys, values] = self.cache.export(page as usize, layer);
            let history = self.history.page(page as usize, layer).to_vec();
            own[0] = LayerPage { keys, values, history };
        });
        self.pool.rest();
        Ok(layers)
    }

    fn write_page(&mut self, PageId(page): PageId, layers: &[LayerPage]) -> Result<(), Fault> {
        for (layer, LayerPage { keys, values, history }) in layers.iter().enumerate() {
            self.cache.import(page as usize, layer, keys, values);
            self.history.page_mut(page as usize, layer).copy_from_slice(history);
        }
        Ok(())
    }
}
