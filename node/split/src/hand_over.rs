//! Prompts on one back end and generated tokens on another, each with the whole model.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use lazaret_backend::{
    Adjustment, Backend, Device, Draw, Fault, Flags, Input, Limits, Output, PAGE_TOKENS, Paged,
    Plan, Role, Slot, Step, TokenId, Usage, Want, Witness,
};

use crate::pair;

/// A page has one number on both. After each prompt step, the pages that it wrote are copied to the
/// decoder. Nothing goes back, since no prompt reads a position that was generated.
pub struct HandOver {
    prefill: Box<dyn Paged>,
    decoder: Box<dyn Paged>,
    vocab: usize,
    device: Device,
    limits: Limits,
    plan: Plan,
    /// The steps in flight on the decoder. They are older than any that waits.
    decoding: usize,
    /// A prompt step and all that came after it. It runs when it is collected: the decoder is idle
    /// by then, and the time that it takes is not put down to an earlier step.
    waiting: VecDeque<Step>,
    /// The slots whose last token was drawn after a prompt, where the decoder did not see it.
    first_tokens: BTreeMap<Slot, TokenId>,
}

impl HandOver {
    pub fn new(prefill: Box<dyn Paged>, decoder: Box<dyn Paged>, vocab: usize) -> Self {
        let (first, second) = (prefill.limits(), decoder.limits());
        Self {
            vocab,
            device: Self::device_of(prefill.device(), decoder.device()),
            limits: Limits {
                prompt_rows: first.prompt_rows,
                generated_rows: second.generated_rows,
                steps_in_flight: second.steps_in_flight,
                ..pair::limits(first, second)
            },
            plan: decoder.plan().with_prompts_of(prefill.plan()),
            decoding: 0,
            waiting: VecDeque::new(),
            first_tokens: BTreeMap::new(),
            prefill,
            decoder,
        }
    }

    /// What [`Backend::device`] would give, with nothing opened.
    pub fn device_of(prefill: &Device, decoder: &Device) -> Device {
        pair::device(decoder, prefill, "prompts")
    }

    fn in_flight(&self) -> usize {
        self.decoding + self.waiting.len()
    }

    fn run_prompts(&mut self, step: &Step, limit: Duration) -> Result<Vec<Output>, Fault> {
        let outputs = self.prefill.run(step, limit)?;
        for (span, output) in step.spans.iter().zip(&outputs) {
            for &page in &span.pages[span.start / PAGE_TOKENS..span.end().div_ceil(PAGE_TOKENS)] {
                self.decoder.write_page(page, &self.prefill.read_page(page)?)?;
            }
            if matches!(span.want, Want::Token(_)) {
                self.first_tokens.insert(span.slot, output.left_in_slot());
            }
        }
        Ok(outputs)
    }

    /// Gives the decoder every step that no prompt step is ahead of.
    fn start_decoding(&mut self) -> Result<(), Fault> {
        while let Some(mut step) = self.waiting.pop_front_if(|step| step.role == Role::Generated) {
            for span in &mut step.spans {
                let Some(&token) = self.first_tokens.get(&span.slot) else { continue };
                let is_fed_back = matches!(span.input, Input::Drawn);
                if is_fed_back {
                    span.input = Input::Tokens(vec![token]);
                }
                if let Want::Token(draw) = &mut span.want {
                    self.first_tokens.remove(&span.slot);
                    if is_fed_back && draw.sampling.has_penalties() {
                        count(draw, token);
                    }
                }
            }
            self.decoder.submit(&step)?;
            self.decoding += 1;
        }
        Ok(())
    }
}

/// A back end counts a token that it feeds back itself, but not one that it is given.
fn count(draw: &mut Draw, token: TokenId) {
    match draw.adjustments.binary_search_by_key(&token, |adjustment| adjustment.token) {
        Ok(index) => draw.adjustments[index].times_generated += 1,
        Err(index) => {
            let first = Adjustment { token, in_prompt: false, times_generated: 1, bias: 0.0 };
            draw.adjustments.insert(index, first);
        }
    }
}

impl Backend for HandOver {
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
        if self.in_flight() > 0 {
            return Err(Fault::BadStep("a step is in flight".into()));
        }
        self.prefill.set_flags(flags)?;
        self.decoder.set_flags(flags)?;
        self.plan = self.decoder.plan().with_prompts_of(self.prefill.plan());
        Ok(())
    }

    fn warm_up(&mut self) -> Result<(), Fault> {
        self.prefill.warm_up()?;
        self.decoder.warm_up()
    }

    fn submit(&mut self, step: &Step) -> Result<(), Fault> {
        step.check(&self.limits, self.vocab)?;
        if self.in_flight() >= self.limits.steps_in_flight {
            return Err(Fault::BadStep("too many steps are in flight".into()));
        }
        self.waiting.push_back(step.clone());
        self.start_decoding()
    }

    fn collect(&mut self, limit: Duration) -> Result<Vec<Output>, Fault> {
        if self.decoding > 0 {
            self.decoding -= 1;
            return self.decoder.collect(limit);
        }
        let idle = || Fault::BadStep("no step is in flight".into());
        let step = self.waiting.pop_front().ok_or_else(idle)?;
        let outputs = self.run_prompts(&step, limit)?;
        self.start_decoding()?;
        Ok(outputs)
    }

    fn take_usage(&mut self) -> BTreeMap<String, Usage> {
        pair::usage(self.decoder.take_usage(), self.prefill.take_usage(), "for prompts")
    }

    fn set_profiling(&mut self, on: bool) {
        self.prefill.set_profiling(on);
        self.decoder.set_profiling(on);
    }

    fn set_witness(&mut self, witness: Option<Witness>) {
        self.prefill.set_witness(witness.clone());
        self.decoder.set_witness(witness);
    }
}
