// Adds one value to another. A workgroup is a vector.

layout(push_constant) uniform Parameters {
    Floats source;
    OutFloats result;
} p;

void main() {
    uint start = gl_WorkGroupID.x * WIDTH;
    for (uint i = start + thread(); i < start + WIDTH; i += THREADS) p.result.at[i] += p.source.at[i];
}
