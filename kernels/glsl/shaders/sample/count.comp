// Adds a chunk's tokens to one of the row's histograms, as a count and a share in each bin.

#include "draw.glsl"

layout(push_constant) uniform Parameters {
    Draws draws;
    Floats adjusted;
    Summaries summaries;
    OutWords histograms;
} p;

#include "sample.glsl"

shared uint bins[2 * BINS];

void main() {
    uint row = gl_WorkGroupID.x;
    uint first = gl_WorkGroupID.y * CHUNK + thread();
    float logits[OWN];
    REPEAT(i, OWN) logits[i] = p.adjusted.at[row * STRIDE + min(first + i * THREADS, VOCAB - 1)];
    Draw draw = p.draws.at[row];
    bool wanted = (HISTOGRAM != FINE_P && has_top_k(draw)) || (HISTOGRAM != FINE_K && has_top_p(draw));
    if (!wanted) return;

    REPEAT(i, 2 * BINS / THREADS) bins[i * THREADS + thread()] = 0;
    Scale scale = scale_of(p.summaries, row, draw);
    uint coarse = HISTOGRAM == COARSE ? 0 : cut(Pairs(p.histograms), row, draw, HISTOGRAM);
    barrier();
    REPEAT(i, OWN) {
        uvec2 weight = weigh(scale, logits[i]);
        // A token with no share is never drawn, and most tokens have none: they would all queue
        // for the last bin.
        bool inside = weight.y > 0 && (HISTOGRAM == COARSE || weight.x / BINS == coarse);
        if (first + i * THREADS >= VOCAB || !inside) continue;
        uint bin = HISTOGRAM == COARSE ? weight.x / BINS : weight.x % BINS;
        atomicAdd(bins[2 * bin], 1);
        atomicAdd(bins[2 * bin + 1], weight.y);
    }
    barrier();
    REPEAT(i, 2 * BINS / THREADS) {
        uint at = i * THREADS + thread();
        if (bins[at] != 0) atomicAdd(p.histograms.at[2 * histogram_at(row, HISTOGRAM) + at], bins[at]);
    }
}
