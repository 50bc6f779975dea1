// Looks up each row's token. A workgroup is a row; a thread takes blocks of 32 columns.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Words drawn;
    Vectors table;
    OutVectors result;
} p;

#include "weights.glsl"

void main() {
    fill_tables();
    uint row = gl_WorkGroupID.x;
    uint token = p.step_rows.at[row].token;
    if (token >= DRAWN) token = p.drawn.at[token - DRAWN];
    token = min(token, VOCAB - 1);
    for (uint block = thread(); block < FORMAT.blocks; block += THREADS) {
        vec4 weights[8];
        dequantise(FORMAT, fetch(FORMAT, p.table, token / 32, token % 32, block), weights);
        UNROLL(j, 8) p.result.at[(row * FORMAT.blocks + block) * 8 + j] = floatBitsToUint(weights[j]);
    }
}
