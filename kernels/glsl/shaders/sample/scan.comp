// The sampler's first pass: checks a chunk of logits, applies penalties, bias and mask, and
// summarises it before and after. Sums run over a thread's own logits and then through a butterfly.

#include "draw.glsl"

layout(push_constant) uniform Parameters {
    Draws draws;
    Words tables;
    Words drawn;
    Floats logits;
    OutFloats adjusted;
    OutSummaries summaries;
    OutPairs histograms;
} p;

#include "sample.glsl"

const uint IN_PROMPT = 0x80000000u;

shared float chunk[CHUNK];

float adjust(Draw draw, float logit, uint seen, float bias) {
    uint generated = seen & ~IN_PROMPT;
    if (seen != 0) logit = logit > 0.0 ? logit / draw.repetition_penalty : logit * draw.repetition_penalty;
    if (generated != 0) logit -= draw.frequency_penalty * float(generated) + draw.presence_penalty;
    return clamp(logit + bias, LOWEST, -LOWEST);
}

shared bool drawn_is_listed;

// Changes `chunk`. The token drawn last counts once more, whether or not the host listed it.
void adjust_chunk(Draw draw, uint first) {
    uint drawn = (draw.flags & COUNTS_DRAWN) != 0 ? p.drawn.at[draw.slot] : NO_TOKEN;
    // One call of `adjust` serves both cases, so that they cannot round differently.
    if (thread() == 0) drawn_is_listed = false;
    [[dont_unroll]] for (uint pass = 0; pass < 2; pass++) {
        barrier();
        uint count = pass == 0 ? draw.adjustment_count : uint(!drawn_is_listed);
        for (uint i = thread(); i < count; i += THREADS) {
            uint at = draw.adjustments + 3 * i;
            uint token = pass == 0 ? p.tables.at[at] : drawn;
            if (token - first >= CHUNK) continue;
            uint seen = (pass == 0 ? p.tables.at[at + 1] : 0) + uint(token == drawn);
            float bias = pass == 0 ? uintBitsToFloat(p.tables.at[at + 2]) : 0.0;
            if (pass == 0 && token == drawn) drawn_is_listed = true;
            chunk[token - first] = adjust(draw, chunk[token - first], seen, bias);
        }
    }
    barrier();
}

// The best of the chunk, and the sum of exp((logit - best) * coldness).
Candidate summarise(float logits[OWN], uint first, float coldness, out float sum) {
    Candidate best = NOBODY;
    REPEAT(i, OWN) {
        uint token = first + i * THREADS + thread();
        if (token < VOCAB) best = better(best, Candidate(logits[i], token));
    }
    best = best_across(best);
    sum = 0.0;
    REPEAT(i, OWN) if (first + i * THREADS + thread() < VOCAB) {
        bool finite = (floatBitsToUint(logits[i]) & 0x7f800000u) != 0x7f800000u;
        sum += finite ? exp(max((logits[i] - best.logit) * coldness, -80.0)) : uintBitsToFloat(0x7fc00000u);
    }
    sum = sum_across(sum, THREADS);
    return best;
}

void main() {
    uint row = gl_WorkGroupID.x;
    uint first = gl_WorkGroupID.y * CHUNK;
    float logits[OWN];
    REPEAT(i, OWN) logits[i] = p.logits.at[row * STRIDE + min(first + i * THREADS + thread(), VOCAB - 1)];
    Draw draw = p.draws.at[row];

    float raw_sum;
    Candidate raw = summarise(logits, first, 1.0, raw_sum);
    bool adjusts = draw.adjustment_count > 0 || (draw.flags & COUNTS_DRAWN) != 0;
    if (adjusts) {
        REPEAT(i, OWN) chunk[i * THREADS + thread()] = logits[i];
        adjust_chunk(draw, first);
        REPEAT(i, OWN) logits[i] = chunk[i * THREADS + thread()];
    }
    // So far below any other logit, a token has no share at any temperature.
    bool masked = (draw.flags & MASKED) != 0;
    if (masked) REPEAT(i, OWN) {
        uint token = min(first + i * THREADS + thread(), VOCAB - 1);
        if ((p.tables.at[draw.mask + token / 32] >> (token % 32) & 1) == 0) logits[i] = LOWEST;
    }
    float sum = 0.0;
    Candidate best = raw;
    if (adjusts || masked || draw.coldness > 0.0) best = summarise(logits, first, draw.coldness, sum);
    if (thread() == 0) {
        p.summaries.at[row * CHUNKS + gl_WorkGroupID.y] =
            Summary(raw.logit, raw.token, raw_sum, best.logit, best.token, sum);
    }

    if (draw.coldness == 0.0) return;
    REPEAT(i, OWN) {
        uint token = first + i * THREADS + thread();
        if (token < VOCAB) p.adjusted.at[row * STRIDE + token] = logits[i];
    }
    for (uint bin = gl_WorkGroupID.y * THREADS + thread(); bin < 3 * BINS; bin += CHUNKS * THREADS) {
        p.histograms.at[histogram_at(row, COARSE) + bin] = uvec2(0);
    }
}
