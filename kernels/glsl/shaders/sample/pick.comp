// The sampler's last pass, one workgroup a row: draws the token, leaves it in its slot for the next
// step, and writes it with its log-probabilities to the host.

#include "draw.glsl"

layout(push_constant) uniform Parameters {
    Draws draws;
    Floats logits;
    Words shares;
    Words chunk_shares;
    Summaries summaries;
    OutWords drawn;
    OutPairs results;
} p;

#include "sample.glsl"

#define OWN_CHUNKS DIV_UP(CHUNKS, THREADS)

shared uvec2 landing;

// Lays `count` shares end to end and finds the one that `point` falls in, and how far into it.
// With `is_fraction`, the point is out of 2^32 of their sum.
uvec2 land(Words shares, uint start, uint count, uint each, uint point, bool is_fraction) {
    uint first = thread() * each;
    uint own = 0;
    for (uint i = first; i < min(first + each, count); i++) own += shares.at[start + i];
    uvec2 total;
    uint before = sum_before(uvec2(own, 0), total).x;
    uint dropped;
    if (is_fraction) umulExtended(point, total.x, point, dropped);
    barrier();
    if (thread() == 0) landing = uvec2(0);
    barrier();
    if (point - before < own) for (uint i = first; i < min(first + each, count); i++) {
        uint share = shares.at[start + i];
        if (point - before < share) landing = uvec2(i, point - before);
        before += share;
    }
    barrier();
    return landing;
}

// The best raw logit in a chunk that `last` beats.
Candidate next_in_chunk(uint row, Candidate last) {
    Candidate best = NOBODY;
    UNROLL(i, OWN) {
        uint token = last.token / CHUNK * CHUNK + i * THREADS + thread();
        Candidate other = Candidate(p.logits.at[row * STRIDE + min(token, VOCAB - 1)], token);
        if (token < VOCAB && beats(last, other)) best = better(best, other);
    }
    return best_across(best);
}

Candidate best_of(Candidate chunks[OWN_CHUNKS]) {
    Candidate best = NOBODY;
    UNROLL(i, OWN_CHUNKS) best = better(best, chunks[i]);
    return best_across(best);
}

void main() {
    uint row = gl_WorkGroupID.x;
    Candidate raws[OWN_CHUNKS], adjusted[OWN_CHUNKS];
    float sums[OWN_CHUNKS];
    UNROLL(i, OWN_CHUNKS) {
        uint chunk = i * THREADS + thread();
        Summary s = p.summaries.at[row * CHUNKS + min(chunk, CHUNKS - 1)];
        raws[i] = chunk < CHUNKS ? Candidate(s.raw_best, s.raw_token) : NOBODY;
        adjusted[i] = chunk < CHUNKS ? Candidate(s.best, s.token) : NOBODY;
        sums[i] = chunk < CHUNKS ? s.raw_sum : 0.0;
    }
    Draw draw = p.draws.at[row];
    if ((draw.flags & WANTS_TOKEN) == 0) return;

    Candidate raw = best_of(raws);
    float sum = 0.0;
    UNROLL(i, OWN_CHUNKS) sum += sums[i] * exp(max(raws[i].logit - raw.logit, -80.0));
    float log_sum = log(sum_across(sum, THREADS));
    bool finite = (floatBitsToUint(log_sum) & 0x7f800000u) != 0x7f800000u;

    uint token;
    bool scores = (draw.flags & SCORES) != 0;
    if (scores) {
        token = draw.given;
    } else if (draw.coldness == 0.0) {
        token = best_of(adjusted).token;
    } else {
        uvec2 chunk = land(p.chunk_shares, row * CHUNKS, CHUNKS, OWN_CHUNKS, draw.random, true);
        uint first = chunk.x * CHUNK;
        token = first + land(p.shares, row * STRIDE + first, min(VOCAB - first, CHUNK), OWN, chunk.y, false).x;
    }
    token = finite ? min(token, VOCAB - 1) : 0;
    if (thread() == 0) {
        if (!scores) p.drawn.at[draw.slot] = token;
        precise float logprob = p.logits.at[row * STRIDE + token] - raw.logit - log_sum;
        p.results.at[row * RESULT_PAIRS] = uvec2(finite ? token : NO_TOKEN, floatBitsToUint(logprob));
    }

    for (uint rank = 0; finite && rank < draw.top_logprobs; rank++) {
        Candidate best = best_of(raws);
        precise float logprob = best.logit - raw.logit - log_sum;
        if (thread() == 0) p.results.at[row * RESULT_PAIRS + 1 + rank] = uvec2(best.token, floatBitsToUint(logprob));
        best.token = min(best.token, VOCAB - 1);
        Candidate next = next_in_chunk(row, best);
        UNROLL(i, OWN_CHUNKS) if (i * THREADS + thread() == best.token / CHUNK) raws[i] = next;
    }
}
