// One head of Q, K or V, held by 32 threads as the pairs that RoPE turns.
//
// decode_split and rope_store both prepare heads with this code, so a token leaves the same bits in
// the cache whichever of them wrote it. Needs lanes.glsl, rope.glsl and cache.glsl.

#define LANE_PAIRS DIV_UP(PAIRS, 32)

struct Head {
    vec2 pairs[LANE_PAIRS];
};

uint own_pair(uint i) { return min(thread() % 32 + 32 * i, PAIRS - 1); }
bool has_pair(uint i) { return thread() % 32 + 32 * i < PAIRS; }

Head fetch_head(Floats source, uint head) {
    Head h;
    UNROLL(i, LANE_PAIRS) {
        uvec2 at = head * HEAD_DIM + pair_columns(own_pair(i));
        h.pairs[i] = vec2(source.at[at.x], source.at[at.y]);
    }
    return h;
}

// What `prepare` needs from memory.
struct Preparation {
    Head weights;
    uvec2 frequencies[LANE_PAIRS];
};

Preparation fetch_preparation(Floats norm, bool wanted) {
    Preparation fetched;
    if (wanted) UNROLL(i, LANE_PAIRS) fetched.frequencies[i] = p.frequencies.at[own_pair(i)];
    if (wanted && HEAD_NORM == 1) fetched.weights = fetch_head(norm, 0);
    return fetched;
}

// The head after its norm, if the model has one, and its rotation.
Head prepare(Head h, Preparation by, float epsilon, uint position) {
#if HEAD_NORM
    precise float squares = 0.0;
    UNROLL(i, LANE_PAIRS) {
        squares += has_pair(i) ? h.pairs[i].x * h.pairs[i].x + h.pairs[i].y * h.pairs[i].y : 0.0;
    }
    precise float factor = inversesqrt(sum_across(squares, 32) * (1.0 / HEAD_DIM) + epsilon);
    UNROLL(i, LANE_PAIRS) {
        precise vec2 normed = h.pairs[i] * factor * by.weights.pairs[i];
        h.pairs[i] = normed;
    }
#endif
    UNROLL(i, LANE_PAIRS) h.pairs[i] = rotate(h.pairs[i], by.frequencies[i], position);
    return h;
}

void store_in_cache(Row row, uint head, Head key, Head value) {
    UNROLL(i, LANE_PAIRS) if (has_pair(i)) UNROLL(j, 2) {
        uint column = pair_columns(own_pair(i))[j];
        uint both = to_halves(vec2(key.pairs[i][j], value.pairs[i][j]));
        p.keys.at[key_index(row.page, head, row.position % PAGE, column)] = uint16_t(both);
        p.values.at[value_index(row.page, head, row.position % PAGE, column)] = uint16_t(both >> 16);
    }
}
