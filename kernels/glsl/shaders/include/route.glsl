// Chooses a row's experts, among 32 threads, one rank at a time. Needs lanes.glsl.
//
// A logit becomes an integer in the same order, whose last few bits give way to the expert's number.
// No two keys are then equal, a tie goes to the lowest index, and even NaN names a real expert.

#define OWN_EXPERTS DIV_UP(EXPERTS, 32)

float router_logit(uint row, uint expert) {
    return p.logits.at[row * (OWN_EXPERTS * 32) + expert];
}

// Thread r of the 32 gets the expert of rank r, for the first `ranks`. The others get the last.
uint choose_experts(uint row, uint ranks) {
    uint lane = thread() % 32;
    uint keys[OWN_EXPERTS];
    UNROLL(i, OWN_EXPERTS) {
        uint expert = 32 * i + lane;
        float logit = router_logit(row, expert);
        uint bits = logit == 0.0 ? 0 : floatBitsToUint(logit);
        uint ordered = max(bits ^ (uint(int(bits) >> 31) | 0x80000000u), 2 * EXPERT_MASK + 2);
        keys[i] = expert < EXPERTS ? (ordered | EXPERT_MASK) - expert : 0;
    }
    uint chosen = 0;
    [[dont_unroll]] for (uint rank = 0; rank < ranks; rank++) {
        uint best = keys[0];
        UNROLL(i, OWN_EXPERTS) best = max(best, keys[i]);
        best = max_of_32(best);
        UNROLL(i, OWN_EXPERTS) keys[i] = keys[i] == best ? 0 : keys[i];
        chosen = lane >= rank ? best : chosen;
    }
    return min(~chosen & EXPERT_MASK, EXPERTS - 1);
}

// Chooses them all, and stores them with their weights.
void store_choices(uint row, bool live) {
    uint lane = thread() % 32;
    uint expert = choose_experts(row, USED);
    float logit = router_logit(row, expert);
    float best = max_across(logit, 32);
    precise float share = exp(logit - best);
#if RENORMALISE
    precise float own = lane < USED ? share : 0.0;
#else
    precise float own = 0.0;
    UNROLL(i, OWN_EXPERTS) own += 32 * i + lane < EXPERTS ? exp(router_logit(row, 32 * i + lane) - best) : 0.0;
#endif
    precise float weight = share / sum_across(own, 32);
    if (live && lane < USED) p.choices.at[row * USED + lane] = uvec2(expert, floatBitsToUint(weight));
}
