// ZAYA1's values, half of which come from the position before. A workgroup is a row.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Words tables;
    Floats q, k, v, history;
    OutFloats result;
} p;

#include "history.glsl"

void main() {
    uint row = gl_WorkGroupID.x;
    for (uint i = thread(); i < KV_CHANNELS; i += THREADS) p.result.at[row * KV_CHANNELS + i] = delayed(row, i);
}
