// GELU, in place. A workgroup is a vector.

layout(push_constant) uniform Parameters {
    OutFloats result;
} p;

#include "gelu.glsl"

void main() {
    uint start = gl_WorkGroupID.x * WIDTH;
    for (uint i = start + thread(); i < start + WIDTH; i += THREADS) p.result.at[i] = gelu(p.result.at[i]);
}
