// RMS norm of a row or of one head, perhaps in place. A workgroup is one vector.
// Each thread sums every THREADS-th square in sequence, and the threads join in a butterfly.

layout(push_constant) uniform Parameters {
    Floats source;
    Floats weight;
    OutFloats result;
} p;

#define REACH THREADS
#include "lanes.glsl"

void main() {
    uint start = (gl_WorkGroupID.x * gl_NumWorkGroups.y + gl_WorkGroupID.y) * WIDTH;
    float squares = 0.0;
    for (uint i = thread(); i < WIDTH; i += THREADS) {
        squares += p.source.at[start + i] * p.source.at[start + i];
    }
    float factor = inversesqrt(sum_across(squares, THREADS) / WIDTH + EPSILON);
    for (uint i = thread(); i < WIDTH; i += THREADS) {
        p.result.at[start + i] = p.source.at[start + i] * factor * p.weight.at[i];
    }
}
