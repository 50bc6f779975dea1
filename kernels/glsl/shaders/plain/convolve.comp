// ZAYA1's queries or keys. A workgroup is one head of one row, and a thread sums each of its
// outputs in sequence. The squares join in a butterfly.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Words tables;
    Floats q, k, v, history;
    Floats channels, mixing;
    OutFloats result;
} p;

#define REACH THREADS
#include "lanes.glsl"
#include "history.glsl"
#include "convolve.glsl"

shared vec2 inputs[HEAD_DIM];

void main() {
    uint row = gl_WorkGroupID.x;
    uint head = FIRST_HEAD + gl_WorkGroupID.y;
    for (uint i = thread(); i < HEAD_DIM; i += THREADS) inputs[i] = convolved(row, head * HEAD_DIM + i);
    barrier();

    uint start = (row * gl_NumWorkGroups.y + gl_WorkGroupID.y) * HEAD_DIM;
    float squares = 0.0;
    for (uint i = thread(); i < HEAD_DIM; i += THREADS) {
        float sum = offset(row, head, i);
        for (uint j = 0; j < 2 * HEAD_DIM; j++) {
            sum += inputs[j % HEAD_DIM][j / HEAD_DIM] * p.mixing.at[(head * 2 * HEAD_DIM + j) * HEAD_DIM + i];
        }
        p.result.at[start + i] = sum;
        squares += sum * sum;
    }
    float factor = unit_factor(sum_across(squares, THREADS));
    for (uint i = thread(); i < HEAD_DIM; i += THREADS) {
        p.result.at[start + i] *= factor * of_channel(GAIN, head * HEAD_DIM + i);
    }
}
