// Joins decode_split's partial results. A team of 32 threads takes 32 dimensions of one head.
//
// The team's lanes stride the splits to work out each one's weight, once. Then there are CHAINS
// sums: chain c takes splits c, c + CHAINS and so on in sequence, and the chains join in sequence.
// For a few rows, SHARED gives each chain a team of its own, so that all loads fly at once. For many
// rows one team does every chain. The bits are the same, and a split that the row lacks adds nothing.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Floats sums;
    Pairs totals;
    OutFloats out_floats;
    OutShorts out_halves;
    OutVectors out_packed;
    uint cycle; // The splits that this layer has, at most SPLITS.
} p;

#include "lanes.glsl"
#include "emit.glsl"

#define TEAMS (THREADS / 32)
#define CHAINS TEAMS
#define LANE_SPLITS DIV_UP(SPLITS, 32)

shared float weights[TEAMS][LANE_SPLITS * 32];
shared float chain_sums[CHAINS][32];

void main() {
    uint lane = thread() % 32;
    uint team = thread() / 32;
    uint block = SHARED == 1 ? gl_WorkGroupID.x : gl_WorkGroupID.x * TEAMS + team;
    uint column = min(block, OUT_WIDTH / 32 - 1) * 32 + lane;
    uint first = (gl_WorkGroupID.y * HEADS + column / HEAD_DIM) * SPLITS;
    uint sums_at = first * HEAD_DIM + column % HEAD_DIM;

    uint splits = min(p.step_rows.at[gl_WorkGroupID.y].position / PAGE + 1, p.cycle);
    // Lanes past the row's splits repeat its last.
    vec2 totals[LANE_SPLITS];
    REPEAT(i, LANE_SPLITS) totals[i] = uintBitsToFloat(p.totals.at[first + min(i * 32 + lane, splits - 1)]);
#if SHARED
    float sums[DIV_UP(SPLITS, CHAINS)];
    REPEAT(i, DIV_UP(SPLITS, CHAINS)) sums[i] = p.sums.at[sums_at + min(i * CHAINS + team, splits - 1) * HEAD_DIM];
    // No data crosses this barrier. It keeps the compiler from moving the loads below it.
    barrier();
#endif

    float best = LOWEST;
    REPEAT(i, LANE_SPLITS) best = max(best, totals[i].x);
    best = max_across(best, 32);
    precise float total = 0.0;
    REPEAT(i, LANE_SPLITS) {
        float weight = exp2(totals[i].x - best);
        weights[team][i * 32 + lane] = weight;
        total += i * 32 + lane < splits ? weight * totals[i].y : 0.0;
    }
    total = sum_across(total, 32);
    barrier_among(32);

    precise float sum = 0.0;
#if SHARED
    REPEAT(i, DIV_UP(SPLITS, CHAINS)) {
        uint split = i * CHAINS + team;
        sum = split < splits ? fma(weights[team][min(split, SPLITS - 1)], sums[i], sum) : sum;
    }
    chain_sums[team][lane] = sum;
    barrier();
    if (!TAKES_PART(team == 0)) return;
    sum = 0.0;
    REPEAT(c, CHAINS) sum += chain_sums[c][lane];
#else
    precise float chains[CHAINS];
    REPEAT(c, CHAINS) chains[c] = 0.0;
    [[dont_unroll]] for (uint start = 0; start < splits; start += CHAINS) REPEAT(c, CHAINS) {
        uint split = min(start + c, splits - 1);
        precise float more = fma(weights[team][split], p.sums.at[sums_at + split * HEAD_DIM], chains[c]);
        chains[c] = start + c < splits ? more : chains[c];
    }
    REPEAT(c, CHAINS) sum += chains[c];
#endif
    precise float result = sum / total;
    emit(gl_WorkGroupID.y, column, result, SHARED == 1 ? team == 0 : block < OUT_WIDTH / 32);
}
