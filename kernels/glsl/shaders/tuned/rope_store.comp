// The Q and K norms, RoPE and the cache write. 32 threads take one head of one row: first the KV
// heads, and then, unless attention prepares them itself, the query heads.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Pairs frequencies;
    Floats q, k, v;
    Floats q_norm, k_norm;
    OutShorts keys, values;
    OutFloats out_floats;
    OutShorts out_halves;
} p;

#include "lanes.glsl"
#include "rope.glsl"
#include "cache.glsl"
#include "head.glsl"

void main() {
    Row row = p.step_rows.at[gl_WorkGroupID.x];
    uint task = gl_WorkGroupID.y * (THREADS / 32) + thread() / 32;
    bool is_query = QUERIES == 1 && task >= KV_HEADS;
    uint head = is_query ? task - KV_HEADS : task;
    uint heads = is_query ? HEADS : KV_HEADS;
    uint at = gl_WorkGroupID.x * heads + min(head, heads - 1);
    Head h = fetch_head(is_query ? p.q : p.k, at);
    Preparation by = fetch_preparation(is_query ? p.q_norm : p.k_norm, true);
    h = prepare(h, by, is_query ? Q_EPSILON : K_EPSILON, row.position);
    if (head >= heads) return;
    if (!is_query) {
        store_in_cache(row, head, h, fetch_head(p.v, at));
        return;
    }
    UNROLL(i, LANE_PAIRS) if (has_pair(i)) UNROLL(j, 2) {
        uint column = at * HEAD_DIM + pair_columns(own_pair(i))[j];
        if (EMIT_FLOATS == 1) p.out_floats.at[column] = h.pairs[i][j];
        if (EMIT_HALVES == 1) p.out_halves.at[column] = uint16_t(to_halves(vec2(h.pairs[i][j])));
    }
}
