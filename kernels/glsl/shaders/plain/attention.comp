// Attention for one head of one row in each workgroup, a page at a time from position 0.
// A thread scores one position of the page, and then sums V for its own dimensions in sequence.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Words tables;
    Floats q;
    Shorts keys;
    Shorts values;
    OutFloats result;
} p;

#include "cache.glsl"

#define OWN_DIMENSIONS DIV_UP(HEAD_DIM, THREADS)

shared float scores[PAGE];

void main() {
    Row row = p.step_rows.at[gl_WorkGroupID.x];
    uint start = (gl_WorkGroupID.x * HEADS + gl_WorkGroupID.y) * HEAD_DIM;
    uint head = gl_WorkGroupID.y / (HEADS / KV_HEADS);
    float best = LOWEST;
    float total = 0.0;
    float sums[OWN_DIMENSIONS];
    UNROLL(i, OWN_DIMENSIONS) sums[i] = 0.0;

    for (uint first = 0; first <= row.position; first += PAGE) {
        uint page = p.tables.at[row.table + first / PAGE];
        uint count = min(row.position + 1 - first, PAGE);
        float score = 0.0;
        for (uint i = 0; i < HEAD_DIM; i++) {
            uint key = uint(p.keys.at[key_index(page, head, thread(), i)]);
            score += p.q.at[start + i] * unpackHalf2x16(key).x;
        }
        barrier();
        scores[thread()] = score * SCORE_SCALE;
        barrier();
        for (uint offset = 0; offset < count; offset++) {
            float next = max(best, scores[offset]);
            float shrink = exp2(best - next);
            float weight = exp2(scores[offset] - next);
            best = next;
            total = total * shrink + weight;
            UNROLL(i, OWN_DIMENSIONS) {
                uint dimension = min(thread() + i * THREADS, HEAD_DIM - 1);
                uint value = uint(p.values.at[value_index(page, head, offset, dimension)]);
                sums[i] = sums[i] * shrink + weight * unpackHalf2x16(value).x;
            }
        }
    }
    UNROLL(i, OWN_DIMENSIONS) {
        uint dimension = thread() + i * THREADS;
        if (dimension < HEAD_DIM) p.result.at[start + dimension] = sums[i] / total;
    }
}
