// Chooses experts and their weights. A workgroup is a row.

layout(push_constant) uniform Parameters {
    Floats logits, balance;
    OutPairs choices;
} p;

#include "lanes.glsl"
#include "route.glsl"

void main() {
    store_choices(gl_WorkGroupID.x, true);
}
