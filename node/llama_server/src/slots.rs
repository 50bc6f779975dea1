//! The server's slots. The lane chooses among them itself, since the server knows of no salt.

use lazaret_backend::TokenId;
use lazaret_engine::Request;

/// Fewer new tokens than this, after at least as many cached, are not worth a hand-over.
const SHORT_TAIL: usize = 256;

#[derive(Clone, Default)]
struct Slot {
    is_busy: bool,
    /// Whose tokens the decoding and the prompt's server have in it, once they have said so.
    salts: [Option<Vec<u8>>; 2],
    tokens: Vec<TokenId>,
    last_turn: u64,
}

pub(crate) struct Slots {
    slots: Vec<Slot>,
    turns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Half {
    Decode,
    Prefill,
}

/// A request's hold on a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub slot: usize,
    /// For each [`Half`], whether what is there has the request's salt.
    pub may_reuse: [bool; 2],
    pub has_long_prompt: bool,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self { slots: vec![Slot::default(); count], turns: 0 }
    }

    /// The free slot that has most of the request, or else the one that has been idle longest. A
    /// slot is not given up for a beginning that is less than half of what it holds.
    pub fn take(&mut self, request: &Request) -> Option<Seat> {
        let is_own = |salt: &Option<Vec<u8>>| salt.as_ref() == Some(&request.cache_salt);
        let shared = |slot: &Slot| {
            let pairs = slot.tokens.iter().zip(request.prompt.iter().chain(&request.generated));
            if is_own(&slot.salts[0]) { pairs.take_while(|(a, b)| a == b).count() } else { 0 }
        };
        let free = self.slots.iter_mut().enumerate().filter(|(_, slot)| !slot.is_busy);
        let (index, slot) = free.min_by_key(|(_, slot)| {
            let worth = Some(shared(slot)).filter(|&shared| 2 * shared >= slot.tokens.len());
            (std::cmp::Reverse(worth.unwrap_or(0)), slot.last_turn)
        })?;
        let cached = shared(slot);
        let new = request.prompt.len() + request.generated.len() - cached;
        self.turns += 1;
        (slot.is_busy, slot.last_turn) = (true, self.turns);
        let may_reuse = slot.salts.each_mut().map(|salt| {
            salt.take_if(|salt| *salt != request.cache_salt);
            salt.is_some()
        });
        Some(Seat { slot: index, may_reuse, has_long_prompt: new > cached.clamp(1, SHORT_TAIL) })
    }

    /// That server has dropped all that it had of other salts.
    pub fn claim(&mut self, slot: usize, half: Half, request: &Request) {
        self.slots[slot].salts[half as usize] = Some(request.cache_salt.clone());
    }

    pub fn give_back(&mut self, slot: usize, request: &Request) {
        let slot = &mut self.slots[slot];
        (slot.is_busy, slot.tokens) = (false, [&request.prompt[..], &request.generated].concat());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn serve(slots: &mut Slots, prompt: &[u32], salt: &str, is_begun: bool) -> (usize, bool) {
        let prompt = prompt.iter().copied().map(TokenId).collect();
        let request = Request { cache_salt: salt.into(), ..Request::new(prompt, 1) };
        let seat = slots.take(&request).unwrap();
        if is_begun {
            slots.claim(seat.slot, Half::Decode, &request);
        }
        slots.give_back(seat.slot, &request);
        (seat.slot, seat.may_reuse[0])
    }

    #[test]
    fn a_conversation_returns_to_its_slot_and_another_salt_gets_nothing_from_it() {
        let slots = &mut Slots::new(2);
        assert_eq!(serve(slots, &[1, 2, 3], "a", true), (0, false));
        assert_eq!(serve(slots, &[1, 8, 9], "a", true), (1, false));
        assert_eq!(serve(slots, &[1, 8, 9, 4], "a", true), (1, true));
        assert_eq!(serve(slots, &[1, 2, 3], "b", true), (0, false));
    }

    #[test]
    fn a_request_that_never_reached_the_server_does_not_inherit_the_slot() {
        let slots = &mut Slots::new(1);
        serve(slots, &[1, 2], "a", true);
        serve(slots, &[1, 2], "b", false);
        assert_eq!(serve(slots, &[1, 2], "b", true), (0, false));
    }
}
