// Stores K and V in the cache. A workgroup is one KV head of one row.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Floats k;
    Floats v;
    OutShorts keys;
    OutShorts values;
} p;

#include "cache.glsl"

void main() {
    Row row = p.step_rows.at[gl_WorkGroupID.x];
    uint head = gl_WorkGroupID.y;
    uint start = (gl_WorkGroupID.x * KV_HEADS + head) * HEAD_DIM;
    for (uint i = thread(); i < HEAD_DIM; i += THREADS) {
        uint both = to_halves(vec2(p.k.at[start + i], p.v.at[start + i]));
        p.keys.at[key_index(row.page, head, row.position % PAGE, i)] = uint16_t(both);
        p.values.at[value_index(row.page, head, row.position % PAGE, i)] = uint16_t(both >> 16);
    }
}
