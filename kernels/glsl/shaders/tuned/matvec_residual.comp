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
    Floats norm, scales;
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
    float squares[PASSES];
    UNROLL(pass, PASSES) squares[pass] = fetch_squares(batch, pass);
    vec2 fetched[PASSES];
    UNROLL(pass, PASSES) {
        fetched[pass] = fetches(batch, pass) ? fetch_residual(batch.own_outputs[pass], column) : vec2(0);
    }
    float bias = BIAS == 1 ? p.bias.at[column] : 0.0;
    Vectors weights[1] = {p.weights};
    Totals totals = multiply(Format[](FORMAT0), weights, batch.matrix * OUT_WIDTH + column, batch);

    if (is_idle(batch)) return;
    REPEAT(pass, PASSES) {
        bool live = own_token(pass) < batch.count;
#if ROUTED
        precise float value = 0.0;
        UNROLL(rank, RANKS) value = fma(shares[rank], totals.of[pass][rank], value);
#else
        precise float value = totals.of[pass][0] * norm_factor(squares[pass]) + bias;
#endif
        add_to_residual(batch.own_outputs[pass], column, fetched[pass], value, live);
    }
}
