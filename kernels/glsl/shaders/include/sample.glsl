// What the sampler's passes share. A workgroup takes one chunk of one row's logits.
//
// Nothing is sorted. A token's depth is how far its logit lies below the best, and top-k and top-p
// each become a cut in depth, found in a coarse histogram and then a fine one. Probabilities are
// integers out of 2^31, so their sums do not depend on the order in which atomics land.

#define REACH THREADS
#include "lanes.glsl"

#define OWN (CHUNK / THREADS)
#define CHUNKS DIV_UP(VOCAB, CHUNK)
#define STRIDE (DIV_UP(VOCAB, 32) * 32)

const uint NO_TOKEN = 0xffffffffu;
const uint DEEPEST_KEY = BINS * BINS - 1;
// Any deeper, and a token's share of 2^31 rounds to nothing.
const float KEYS_PER_NAT = BINS * BINS / 23.0;

// A row's histograms: all tokens, then the coarse bins in which top-k and top-p cut.
const uint COARSE = 0, FINE_K = 1, FINE_P = 2;
uint histogram_at(uint row, uint which) { return (row * 3 + which) * BINS; }

bool has_top_k(Draw draw) { return draw.top_k > 0; }
bool has_top_p(Draw draw) { return draw.top_p < 1.0; }

struct Candidate {
    float logit;
    uint token;
};
const Candidate NOBODY = Candidate(LOWEST, NO_TOKEN);

bool beats(Candidate a, Candidate b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

Candidate better(Candidate a, Candidate b) { return beats(b, a) ? b : a; }

Candidate best_across(Candidate own) {
    BUTTERFLY(bit, THREADS) {
        uvec2 other = across(uvec2(floatBitsToUint(own.logit), own.token), bit);
        own = better(own, Candidate(uintBitsToFloat(other.x), other.y));
    }
    return own;
}

// Turns a logit into a depth and a share.
struct Scale {
    float best;
    float coldness;
    float share_of_best;
};

Scale scale_of(Summaries summaries, uint row, Draw draw) {
    float best = LOWEST;
    for (uint i = thread(); i < CHUNKS; i += THREADS) best = max(best, summaries.at[row * CHUNKS + i].best);
    best = max_across(best, THREADS);
    precise float sum = 0.0;
    for (uint i = thread(); i < CHUNKS; i += THREADS) {
        Summary chunk = summaries.at[row * CHUNKS + i];
        sum += chunk.sum * exp(max((chunk.best - best) * draw.coldness, -80.0));
    }
    precise float share = 2147483648.0 / sum_across(sum, THREADS);
    return Scale(best, draw.coldness, share);
}

// A token's depth as a key, and its share.
uvec2 weigh(Scale scale, float logit) {
    precise float depth = min((scale.best - logit) * scale.coldness, 23.0);
    precise float key = depth * KEYS_PER_NAT;
    precise float share = exp(-depth) * scale.share_of_best + 0.5;
    return uvec2(min(uint(key), DEEPEST_KEY), uint(share));
}

// A bin, with the count and the share of the bins before it, and of those and itself.
struct Crossing {
    uint bin;
    uvec2 before;
    uvec2 through;
};
shared Crossing crossing;

// The first bin at which the running count (measure 0) or share (1) reaches `goal`, or the last.
Crossing find(Pairs histograms, uint start, uint measure, uint goal) {
    uvec2 bins[BINS / THREADS];
    uvec2 own = uvec2(0);
    UNROLL(i, BINS / THREADS) own += bins[i] = histograms.at[start + thread() * (BINS / THREADS) + i];
    uvec2 total;
    uvec2 before = sum_before(own, total);
    goal = max(goal, 1);
    barrier();
    UNROLL(i, BINS / THREADS) {
        uint bin = thread() * (BINS / THREADS) + i;
        uvec2 through = before + bins[i];
        if (before[measure] < goal && (through[measure] >= goal || bin == BINS - 1)) {
            crossing = Crossing(bin, before, through);
        }
        before = through;
    }
    barrier();
    return crossing;
}

// The deepest key that top-k and top-p keep, as far as the histograms before `unknown` tell:
// asked with FINE_K or FINE_P, it gives the coarse bin that that histogram has to resolve.
uint cut(Pairs histograms, uint row, Draw draw, uint unknown) {
    uint key = DEEPEST_KEY;
    uint kept = 0x80000000u;
    if (has_top_k(draw)) {
        Crossing coarse = find(histograms, histogram_at(row, COARSE), 0, draw.top_k);
        if (unknown == FINE_K) return coarse.bin;
        Crossing fine = find(histograms, histogram_at(row, FINE_K), 0, draw.top_k - coarse.before.x);
        key = coarse.bin * BINS + fine.bin;
        kept = coarse.before.y + fine.through.y;
    }
    if (has_top_p(draw)) {
        precise float wanted = float(kept) * draw.top_p;
        uint goal = max(uint(wanted), 1);
        Crossing coarse = find(histograms, histogram_at(row, COARSE), 1, goal);
        if (unknown == FINE_P) return coarse.bin;
        Crossing fine = find(histograms, histogram_at(row, FINE_P), 1, goal - coarse.before.y);
        key = min(key, coarse.bin * BINS + fine.bin);
    }
    return key;
}
