// One input against up to three matrices, such as Q, K and V, or against a group's expert.
// The grid's y runs over the rows of all of them in turn. See matvec.glsl for the order of sums.

layout(push_constant) uniform Parameters {
    Vectors in_floats;
    Vectors in_packed;
    Floats in_squares;
    Vectors weights0, weights1, weights2;
    Floats bias0, bias1, bias2;
    OutFloats result0, result1, result2;
    Vectors groups;
    Words order;
    uint rows;
} p;

#define MATRICES 1
#include "lanes.glsl"
#include "weights.glsl"
#include "matvec.glsl"

#define BY_SEGMENT(name) (segment == 0 ? name##0 : segment == 1 ? name##1 : name##2)

void main() {
    Batch batch = this_batch();
    if (batch.count == 0) return;
    uint first = gl_WorkGroupID.y * LANES;
    uint segment = WIDTH1 == 0 || first < WIDTH0 ? 0 : first < WIDTH0 + WIDTH1 ? 1 : 2;
    uint column = first + lane() - (segment > 0 ? WIDTH0 : 0) - (segment > 1 ? WIDTH1 : 0);
    float squares[PASSES];
    UNROLL(pass, PASSES) squares[pass] = fetch_squares(batch, pass);
    float bias = 0.0;
    if (BY_SEGMENT(BIAS) == 1) bias = BY_SEGMENT(p.bias).at[column];

    Vectors weights[1] = {BY_SEGMENT(p.weights)};
    uint row = batch.matrix * WIDTH0 + column;
    Totals totals;
    if (FORMAT1.kind != FORMAT0.kind && segment == 1) {
        totals = multiply(Format[](FORMAT1), weights, row, batch);
    } else if (FORMAT2.kind != FORMAT0.kind && segment == 2) {
        totals = multiply(Format[](FORMAT2), weights, row, batch);
    } else {
        totals = multiply(Format[](FORMAT0), weights, row, batch);
    }

    OutFloats result = BY_SEGMENT(p.result);
    if (is_idle(batch)) return;
    REPEAT(pass, PASSES) {
        precise float value = totals.of[pass][0] * norm_factor(squares[pass]) + bias;
        if (own_token(pass) < batch.count) result.at[batch.own_outputs[pass] * BY_SEGMENT(WIDTH) + column] = value;
    }
}
