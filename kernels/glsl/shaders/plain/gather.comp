// Copies out the rows that go on through the head. A workgroup is one of them.

#include "draw.glsl"

layout(push_constant) uniform Parameters {
    Draws draws;
    Vectors source;
    OutVectors result;
} p;

void main() {
    uint row = p.draws.at[gl_WorkGroupID.x].row;
    for (uint i = thread(); i < WIDTH / 4; i += THREADS) {
        p.result.at[gl_WorkGroupID.x * (WIDTH / 4) + i] = p.source.at[row * (WIDTH / 4) + i];
    }
}
