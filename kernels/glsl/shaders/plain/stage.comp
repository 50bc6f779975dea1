// Copies the step's description from host memory, which is too slow for every kernel to read.

layout(push_constant) uniform Parameters {
    Vectors source;
    OutVectors target;
} p;

void main() {
    p.target.at[gl_GlobalInvocationID.x] = p.source.at[gl_GlobalInvocationID.x];
}
