// Replaces a chunk's logits by the shares of the tokens that survive every cut, and sums them.

#include "draw.glsl"

layout(push_constant) uniform Parameters {
    Draws draws;
    Summaries summaries;
    Pairs histograms;
    OutWords adjusted;
    OutWords chunk_shares;
} p;

#include "sample.glsl"

void main() {
    uint row = gl_WorkGroupID.x;
    uint first = gl_WorkGroupID.y * CHUNK + thread();
    Draw draw = p.draws.at[row];
    if (draw.coldness == 0.0) return;
    uint logits[OWN];
    REPEAT(i, OWN) if (first + i * THREADS < VOCAB) logits[i] = p.adjusted.at[row * STRIDE + first + i * THREADS];

    Scale scale = scale_of(p.summaries, row, draw);
    uint deepest = min(cut(p.histograms, row, draw, FINE_P + 1), uint(draw.deepest * KEYS_PER_NAT));
    uint sum = 0;
    REPEAT(i, OWN) if (first + i * THREADS < VOCAB) {
        uvec2 weight = weigh(scale, uintBitsToFloat(logits[i]));
        uint share = weight.x <= deepest ? weight.y : 0;
        p.adjusted.at[row * STRIDE + first + i * THREADS] = share;
        sum += share;
    }
    BUTTERFLY(bit, THREADS) sum += across(sum, bit);
    if (thread() == 0) p.chunk_shares.at[row * CHUNKS + gl_WorkGroupID.y] = sum;
}
