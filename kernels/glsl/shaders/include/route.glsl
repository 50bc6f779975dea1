// Chooses a row's experts, among 32 threads, one rank at a time. Needs lanes.glsl.
//
// A logit becomes an integer in the same order, whose last few bits give way to the expert's number.
// No two keys are then equal, a tie goes to the lowest index, and even NaN names a real expert.
//
// With BALANCED, what is ranked is the softmax plus a bias, and the last of EXPERTS stands for none.

#define OWN_EXPERTS DIV_UP(EXPERTS, 32)

float router_logit(uint row, uint expert) {
    return p.logits.at[row * (OWN_EXPERTS * 32) + expert];
}

// The largest logit, and the sum that divides the softmax.
vec2 softmax_terms(uint row) {
    uint lane = thread() % 32;
    float best = LOWEST;
    UNROLL(i, OWN_EXPERTS) best = max(best, router_logit(row, min(32 * i + lane, EXPERTS - 1)));
    best = max_across(best, 32);
    precise float own = 0.0;
    UNROLL(i, OWN_EXPERTS) own += 32 * i + lane < EXPERTS ? exp(router_logit(row, 32 * i + lane) - best) : 0.0;
    return vec2(best, sum_across(own, 32));
}

bool is_none(uint expert) { return BALANCED == 1 && expert == EXPERTS - 1; }

// Thread r of the 32 gets the choice of rank r, for the first `ranks`. The others get the last.
uint rank_experts(uint row, uint ranks) {
    uint lane = thread() % 32;
#if BALANCED
    float biases[OWN_EXPERTS];
    UNROLL(i, OWN_EXPERTS) biases[i] = p.balance.at[32 * i + lane];
    vec2 terms = softmax_terms(row);
#endif
    uint keys[OWN_EXPERTS];
    UNROLL(i, OWN_EXPERTS) {
        uint expert = 32 * i + lane;
#if BALANCED
        precise float logit = exp(router_logit(row, expert) - terms.x) / terms.y + biases[i];
#else
        float logit = router_logit(row, expert);
#endif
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

// The same, as matrices to read. A row that takes none reads the first, and gives it no weight.
uint choose_experts(uint row, uint ranks) {
    uint expert = rank_experts(row, ranks);
    return is_none(expert) ? 0 : expert;
}

// Chooses them all, and stores them with their weights.
void store_choices(uint row, bool live) {
    uint lane = thread() % 32;
    uint expert = rank_experts(row, USED);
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
    if (live && lane < USED) {
        p.choices.at[row * USED + lane] = is_none(expert) ? uvec2(0) : uvec2(expert, floatBitsToUint(weight));
    }
}
