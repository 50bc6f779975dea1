// Keeps the rows that end a span or a page in their page's history. A workgroup is a row.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Words tables;
    Floats q, k, v;
    OutFloats history;
    uint rows;
} p;

#include "history.glsl"

void main() {
    uint row = gl_WorkGroupID.x;
    Row own = p.step_rows.at[row];
    bool is_replaced = own.position % PAGE + HISTORY < PAGE && row + HISTORY < p.rows && in_one_span(row, row + HISTORY);
    if (is_replaced) return;
    for (uint i = thread(); i < CHANNELS; i += THREADS) {
        p.history.at[history_index(own.page, own.position, i)] = in_step(row, i);
    }
}
