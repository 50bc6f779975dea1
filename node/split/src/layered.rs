//! A model's first layers on the CPU, and the rest with the head on another back end.

use std::collections::BTreeMap;
use std::time::Duration;

use lazaret_backend::{
    Backend, Device, Fault, Flags, Input, LayerPage, Limits, Output, PageId, Paged, Plan, Sequel,
    Slot, Span, Step, TokenId, Usage, Want, Witness,
};
use lazaret_cpu::CpuBackend;
use lazaret_graph::{Graph, Value};

use crate::pair;

/// The CPU comes first so that activations cross once a step, and logits never do. It looks up each
/// token, so a step cannot be queued behind the one that draws its input.
pub struct Layered {
    before: CpuBackend,
    after: Box<dyn Sequel>,
    /// The first layer of `after`.
    cut: usize,
    crossing: Vec<Value>,
    vocab: usize,
    device: Device,
    limits: Limits,
    plan: Plan,
    /// The token last drawn in each slot.
    drawn: Vec<TokenId>,
    /// For each span of the step in flight, its slot if it draws a token.
    in_flight: Option<Vec<Option<Slot>>>,
}

impl Layered {
    /// The two have been opened on `parts`, which come from [`Graph::cut`].
    pub fn new(before: CpuBackend, after: Box<dyn Sequel>, parts: [&Graph; 2]) -> Self {
        let (cut, limits) =
            (parts[0].attention.layers, pair::limits(before.limits(), after.limits()));
        Self {
            cut,
            crossing: parts[1].inputs(),
            vocab: parts[1].vocab,
            device: Self::device_of(before.device(), after.device(), cut),
            limits: Limits { steps_in_flight: 1, ..limits },
            plan: before.plan().followed_by(after.plan()),
            drawn: vec![TokenId(0); limits.slots],
            in_flight: None,
            before,
            after,
        }
    }

    /// What [`Backend::device`] would give, with nothing opened.
    pub fn device_of(before: &Device, after: &Device, cut: usize) -> Device {
        let plural = if cut == 1 { "" } else { "s" };
        pair::device(after, before, &format!("{cut} layer{plural}"))
    }

    fn require_idle(&self) -> Result<(), Fault> {
        match self.in_flight {
            Some(_) => Err(Fault::BadStep("the last step has not been collected".into())),
            None => Ok(()),
        }
    }

    /// The span as the first layers see it.
    fn opening(&self, span: &Span) -> Span {
        let input = match &span.input {
            Input::Drawn => Input::Tokens(vec![self.drawn[span.slot.0 as usize]]),
            given => given.clone(),
        };
        Span { input, pages: span.pages.clone(), want: Want::Nothing, ..*span }
    }
}

impl Backend for Layered {
    fn device(&self) -> &Device {
        &self.device
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn set_flags(&mut self, flags: &Flags) -> Result<(), Fault> {
        self.require_idle()?;
        self.before.set_flags(flags)?;
        self.after.set_flags(flags)?;
        self.plan = self.before.plan().followed_by(self.after.plan());
        Ok(())
    }

    fn warm_up(&mut self) -> Result<(), Fault> {
        self.after.warm_up()
    }

    fn submit(&mut self, step: &Step) -> Result<(), Fault> {
        self.require_idle()?;
        step.check(&self.limits, self.vocab)?;
        let spans = step.spans.iter().map(|span| self.opening(span)).collect();
        let inputs = self.before.run_before(&Step { role: step.role, spans }, &self.crossing)?;
        self.after.submit_after(step, &inputs)?;
        let draws = |span: &Span| matches!(span.want, Want::Token(_)).then_some(span.slot);
        self.in_flight = Some(step.spans.iter().map(draws).collect());
        Ok(())
    }

    fn collect(&mut self, limit: Duration) -> Result<Vec<Output>, Fault> {
        let slots = self.in_flight.take().unwrap_or_default();
        let outputs = self.after.collect(limit)?;
        for (slot, output) in slots.into_iter().zip(&outputs) {
            if let Some(Slot(slot)) = slot {
                self.drawn[slot as usize] = output.left_in_slot();
            }
        }
        Ok(outputs)
    }

    fn take_usage(&mut self) -> BTreeMap<String, Usage> {
        pair::usage(self.after.take_usage(), self.before.take_usage(), "on cpu")
    }

    fn set_profiling(&mut self, on: bool) {
        self.before.set_profiling(on);
        self.after.set_profiling(on);
    }

    fn set_witness(&mut self, witness: Option<Witness>) {
        self.after.set_witness(witness);
    }
}

impl Paged for Layered {
    fn read_page(&mut self, page: PageId) -> Result<Vec<LayerPage>, Fault> {
        let mut layers = self.before.read_page(page)?;
        layers.extend(self.after.read_page(page)?);
        Ok(layers)
    }

    fn write_page(&mut self, page: PageId, layers: &[LayerPage]) -> Result<(), Fault> {
        self.before.write_page(page, &layers[..self.cut])?;
        self.after.write_page(page, &layers[self.cut..])
    }
}
