// Chooses a row's experts. Each expert counts those that beat it, and that count is its rank: there
// is no order of comparison to depend on, and ties go to the lowest index.

shared uvec4 route_keys[DIV_UP(EXPERTS, 4)];
shared uint chosen[USED];

// Floats as integers in the same order. NaN gets a place too, so every rank has one expert.
uint order_key(float logit) {
    uint bits = logit == 0.0 ? 0 : floatBitsToUint(logit);
    return bits ^ (uint(int(bits) >> 31) | 0x80000000u);
}

float router_logit(uint row, uint expert) {
    return p.logits.at[row * (DIV_UP(EXPERTS, 32) * 32) + expert];
}

// Fills `chosen`. The whole workgroup calls it.
void choose_experts(uint row) {
    for (uint i = thread(); i < DIV_UP(EXPERTS, 4); i += THREADS) {
        uvec4 keys;
        UNROLL(j, 4) keys[j] = 4 * i + j < EXPERTS ? order_key(router_logit(row, 4 * i + j)) : 0;
        route_keys[i] = keys;
    }
    barrier();
    for (uint expert = thread(); expert < EXPERTS; expert += THREADS) {
        uint key = route_keys[expert / 4][expert % 4];
        uvec4 ahead = uvec4(0);
        REPEAT(i, DIV_UP(EXPERTS, 4)) {
            uvec4 keys = route_keys[i];
            UNROLL(j, 4) ahead[j] += uint(4 * i + j < expert ? keys[j] >= key : keys[j] > key);
        }
        uint rank = ahead.x + ahead.y + ahead.z + ahead.w;
        if (rank < USED) chosen[rank] = expert;
    }
    barrier();
}

// Stores one chosen expert with its weight.
void store_choice(uint row, uint rank) {
    float best = router_logit(row, chosen[0]);
    precise float total = 0.0;
#if RENORMALISE
    REPEAT(i, USED) total += exp(router_logit(row, chosen[i]) - best);
#else
    for (uint i = 0; i < EXPERTS; i++) total += exp(router_logit(row, i) - best);
#endif
    precise float weight = exp(router_logit(row, chosen[rank]) - best) / total;
    p.choices.at[row * USED + rank] = uvec2(chosen[rank], floatBitsToUint(weight));
}
