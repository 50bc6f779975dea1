// The experts' vectors times their weights, summed in router rank. A workgroup is a row.

layout(push_constant) uniform Parameters {
    Floats source;
    Pairs choices;
    OutFloats result;
} p;

void main() {
    uint row = gl_WorkGroupID.x;
    for (uint i = thread(); i < WIDTH; i += THREADS) {
        float sum = 0.0;
        for (uint pair = row * USED; pair < (row + 1) * USED; pair++) {
            sum += uintBitsToFloat(p.choices.at[pair].y) * p.source.at[pair * WIDTH + i];
        }
        p.result.at[row * WIDTH + i] = sum;
    }
}
