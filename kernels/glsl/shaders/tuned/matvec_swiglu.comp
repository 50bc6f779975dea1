// The gate and up products and their SwiGLU, for 32 outputs. See matvec.glsl for the order of sums.
//
// With ROUTES, the grid's x is a row and a rank, and the workgroup first finds that rank's expert.
// Every team repeats the choice, which is quicker than a dispatch that makes it once. One more
// workgroup, past the last outputs, stores the choices for the down product.

layout(push_constant) uniform Parameters {
    Vectors in_floats;
    Vectors in_packed;
    Floats in_squares;
    Vectors gate, up;
    OutFloats out_floats;
    OutShorts out_halves;
    OutVectors out_packed;
    Floats logits, balance;
    OutPairs choices;
    Vectors groups;
    Words order;
    uint rows;
} p;

#define MATRICES 2
#include "lanes.glsl"
#include "weights.glsl"
#include "matvec.glsl"
#include "emit.glsl"
#if ROUTES
#include "route.glsl"
#endif

void main() {
    Batch batch = this_batch();
    if (batch.count == 0) return;
#if ROUTES
    uint row = gl_WorkGroupID.x / USED;
    uint rank = gl_WorkGroupID.x % USED;
    if (gl_WorkGroupID.y == OUT_WIDTH / 32) {
        if (rank == 0 && TAKES_PART(team() == 0)) store_choices(row, team() == 0);
        return;
    }
    batch.first = batch.own_inputs[0] = row;
    uint expert = choose_experts(row, rank + 1);
    batch.matrix = max_of_32(lane() == 31 ? expert : 0);
#endif
    float squares[PASSES];
    UNROLL(pass, PASSES) squares[pass] = fetch_squares(batch, pass);
    uint column = gl_WorkGroupID.y * 32 + lane();
    Vectors weights[2] = {p.gate, p.up};
    Totals totals = multiply(Format[](FORMAT0, FORMAT1), weights, batch.matrix * OUT_WIDTH + column, batch);

    if (is_idle(batch)) return;
    REPEAT(pass, PASSES) {
        bool live = own_token(pass) < batch.count;
        precise vec2 products = vec2(totals.of[pass][0], totals.of[pass][1]) * norm_factor(squares[pass]);
        emit(batch.own_outputs[pass], column, swiglu(products.x, products.y), live);
    }
}
