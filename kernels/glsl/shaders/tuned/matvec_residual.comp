// A product added to the residual, for 32 outputs. See matvec.glsl for the order of sums.
//
// With ROUTED, a workgroup multiplies all of one row's experts, a set of runs for each, and weighs
// them in router rank, exactly as combine.comp does for larger batches.

layout(push_constant) uniform Parameters {
    Vectors in_floats;
    Vectors in_packed;
    Floats in_squares;
    Vectors weights;
    Floats bias;
    Pairs choices;
    OutFloats residual;
    Floats norm;
    OutFloats out_floats;
    OutShorts out_halves;
    OutVectors out_packed;
    OutFloats out_squares;
    uint rows;
} p;

#define MATRICES 1
#include "lanes.glsl"
#include "weights.glsl"
#include "matvec.glsl"
#include "emit.glsl"
#include "residual.glsl"

void main() {
    Batch batch = this_batch();
    uint column = gl_WorkGroupID.y * 32 + lane();
#if ROUTED
    uint pair = gl_WorkGroupID.x * RANKS + min(team() / TEAMS, RANKS - 1);
    batch.first = pair;
    batch.matrix = min(p.choices.at[pair].x, EXPERTS - 1);
    float shares[RANKS];
    UNROLL(rank, RANKS) shares[rank] = uintBitsToFloat(p.choices.at[gl_WorkGroupID.x * RANKS + rank].y);
#endif
    float squares = fetch_squares(batch);
    vec2 fetched = team() < batch.count ? fetch_residual(batch.own_output, column) : vec2(0);
    float bias = BIAS == 1 ? p.bias.at[column] : 0.0;
    Vectors weights[1] = {p.weights};
    sum_run(Format[](FORMAT0), weights, batch.matrix * OUT_WIDTH + column, batch);
    barrier();

    if (!TAKES_PART(team() < batch.count)) return;
#if ROUTED
    precise float value = 0.0;
    UNROLL(rank, RANKS) value = fma(shares[rank], joined(0, rank), value);
#else
    precise float value = joined(0, 0) * norm_factor(squares) + bias;
#endif
    add_to_residual(batch.own_output, column, fetched, value, team() < batch.count);
}
