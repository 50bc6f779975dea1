// Writes a vector in the forms that products read, with NORM after an RMS norm. A workgroup is one
// vector. Each thread sums its own squares in sequence, and the threads join in a butterfly.

layout(push_constant) uniform Parameters {
    Floats source;
    Floats norm;
    OutFloats out_floats;
    OutShorts out_halves;
    OutVectors out_packed;
} p;

#define REACH THREADS
#include "lanes.glsl"
#include "emit.glsl"

#define OWN DIV_UP(OUT_WIDTH, THREADS)

void main() {
    uint vector = gl_WorkGroupID.x;
    float values[OWN];
    float squares = 0.0;
    UNROLL(i, OWN) {
        uint column = min(i * THREADS + thread(), OUT_WIDTH - 1);
        float value = p.source.at[vector * OUT_WIDTH + column];
        squares += i * THREADS + thread() < OUT_WIDTH ? value * value : 0.0;
        values[i] = NORM == 1 ? value * p.norm.at[column] : value;
    }
    float factor = NORM == 1 ? inversesqrt(sum_across(squares, THREADS) / OUT_WIDTH + EPSILON) : 1.0;
    UNROLL(i, OWN) {
        uint column = i * THREADS + thread();
        emit(vector, column, values[i] * factor, column < OUT_WIDTH);
    }
}
