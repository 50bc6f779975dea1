// Rotates heads in place. A workgroup is one head of one row, and a thread takes pairs.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Pairs frequencies;
    OutFloats value;
} p;

#include "rope.glsl"

void main() {
    uint position = p.step_rows.at[gl_WorkGroupID.x].position;
    uint start = (gl_WorkGroupID.x * gl_NumWorkGroups.y + gl_WorkGroupID.y) * HEAD_DIM;
    for (uint pair = thread(); pair < PAIRS; pair += THREADS) {
        uvec2 at = start + pair_columns(pair);
        vec2 turned = rotate(vec2(p.value.at[at.x], p.value.at[at.y]), p.frequencies.at[pair], position);
        p.value.at[at.x] = turned.x;
        p.value.at[at.y] = turned.y;
    }
}
