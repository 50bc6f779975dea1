// Adds one value to another, with SCALED after scaling both. A workgroup is a vector.

layout(push_constant) uniform Parameters {
    Floats source, scales;
    OutFloats result;
} p;

void main() {
    uint start = gl_WorkGroupID.x * WIDTH;
    for (uint i = thread(); i < WIDTH; i += THREADS) {
#if SCALED
        float kept = p.result.at[start + i] * p.scales.at[3 * i + 1] + p.scales.at[3 * i + 2];
        p.result.at[start + i] = p.source.at[start + i] * p.scales.at[3 * i] + kept;
#else
        p.result.at[start + i] += p.source.at[start + i];
#endif
    }
}
