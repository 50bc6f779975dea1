// A matrix product on f32 activations, with one matrix or with each row's chosen experts.
// A thread is one output of one vector, and sums its blocks in sequence.

layout(push_constant) uniform Parameters {
    Vectors source;
    Vectors weights;
    Floats bias;
    Pairs choices;
    OutFloats result;
} p;

#include "weights.glsl"

void main() {
    fill_tables();
    uint vector = gl_WorkGroupID.x;
    uint column = gl_WorkGroupID.y * THREADS + thread();
    if (column >= OUT_WIDTH) return;
    uint matrix = EXPERTS > 1 ? min(p.choices.at[vector].x, EXPERTS - 1) : 0;
    uint tile = (matrix * OUT_WIDTH + column) / 32;
    uint start = vector / PAIRS_PER_INPUT * FORMAT.blocks;
    vec4 sums = vec4(0);
    for (uint block = 0; block < FORMAT.blocks; block++) {
        vec4 weights[8];
        dequantise(FORMAT, fetch(FORMAT, p.weights, tile, column % 32, block), weights);
        UNROLL(j, 8) sums += weights[j] * uintBitsToFloat(p.source.at[(start + block) * 8 + j]);
    }
    float bias = BIAS == 1 ? p.bias.at[column] : 0.0;
    p.result.at[vector * OUT_WIDTH + column] = sums.x + sums.y + sums.z + sums.w + bias;
}
