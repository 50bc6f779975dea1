// Finds a channel of Q, K or V at a row's position or just before it: in the step if the row's span
// has that position, and else in the history of its page. Both hold the same f32, so where a span
// begins alters no bit. See `node/graph/src/convolve.rs`.

#define Q_CHANNELS (HEADS * HEAD_DIM)
#define KV_CHANNELS (KV_HEADS * HEAD_DIM)
#define QK_CHANNELS (Q_CHANNELS + KV_CHANNELS)
#define CHANNELS (QK_CHANNELS + KV_CHANNELS)

float in_step(uint row, uint channel) {
    if (channel < Q_CHANNELS) return p.q.at[row * Q_CHANNELS + channel];
    if (channel < QK_CHANNELS) return p.k.at[row * KV_CHANNELS + channel - Q_CHANNELS];
    return p.v.at[row * KV_CHANNELS + channel - QK_CHANNELS];
}

uint history_index(uint page, uint position, uint channel) {
    return (page * HISTORY + position % HISTORY) * CHANNELS + channel;
}

// No two spans share a table.
bool in_one_span(uint row, uint other) {
    return p.step_rows.at[row].table == p.step_rows.at[other].table;
}

float before(uint row, uint back, uint channel) {
    Row own = p.step_rows.at[row];
    if (own.position < back) return 0.0;
    if (row >= back && in_one_span(row, row - back)) return in_step(row - back, channel);
    uint position = own.position - back;
    uint page = own.page;
    if (own.position % PAGE < back) page = p.tables.at[own.table + position / PAGE];
    return p.history.at[history_index(page, position, channel)];
}

// A column of the values: the second half comes from the position before.
float delayed(uint row, uint column) {
    if (column < KV_CHANNELS / 2) return in_step(row, QK_CHANNELS + column);
    return before(row, 1, QK_CHANNELS + column);
}
