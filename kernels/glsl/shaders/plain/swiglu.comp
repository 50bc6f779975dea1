// SiLU of the gate, times the up product. A workgroup is a vector.

layout(push_constant) uniform Parameters {
    Floats gate;
    Floats up;
    OutFloats result;
} p;

void main() {
    uint start = gl_WorkGroupID.x * WIDTH;
    for (uint i = start + thread(); i < start + WIDTH; i += THREADS) {
        p.result.at[i] = swiglu(p.gate.at[i], p.up.at[i]);
    }
}
