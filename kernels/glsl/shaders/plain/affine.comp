// Shifts and then scales each column, in place. A workgroup is a vector.

layout(push_constant) uniform Parameters {
    Floats scale, bias;
    OutFloats result;
} p;

void main() {
    uint start = gl_WorkGroupID.x * WIDTH;
    for (uint i = thread(); i < WIDTH; i += THREADS) {
        p.result.at[start + i] = (p.result.at[start + i] + p.bias.at[i]) * p.scale.at[i];
    }
}
