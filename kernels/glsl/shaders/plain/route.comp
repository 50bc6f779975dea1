// Chooses experts and their weights. A workgroup is a row.

layout(push_constant) uniform Parameters {
    Floats logits;
    OutPairs choices;
} p;

#include "route.glsl"

void main() {
    choose_experts(gl_WorkGroupID.x);
    for (uint rank = thread(); rank < USED; rank += THREADS) store_choice(gl_WorkGroupID.x, rank);
}
