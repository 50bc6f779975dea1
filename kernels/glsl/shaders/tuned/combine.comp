// Weighs the experts' vectors in router rank and adds them to the residual. A thread is one column.

layout(push_constant) uniform Parameters {
    Floats source;
    Pairs choices;
    OutFloats residual;
    Floats norm, scales;
    OutFloats out_floats;
    OutShorts out_halves;
    OutVectors out_packed;
    OutFloats out_squares;
} p;

#include "lanes.glsl"
#include "emit.glsl"
#include "residual.glsl"

void main() {
    uint row = gl_WorkGroupID.x;
    bool live = gl_WorkGroupID.y * THREADS + thread() < OUT_WIDTH;
    uint column = min(gl_WorkGroupID.y * THREADS + thread(), OUT_WIDTH - 1);
    vec2 fetched = live ? fetch_residual(row, column) : vec2(0);
    precise float value = 0.0;
    UNROLL(rank, USED) {
        uint pair = row * USED + rank;
        value = fma(uintBitsToFloat(p.choices.at[pair].y), p.source.at[pair * OUT_WIDTH + column], value);
    }
    add_to_residual(row, column, fetched, value, live);
}
