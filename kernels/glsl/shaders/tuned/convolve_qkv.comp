// ZAYA1's queries, keys and values for TOKENS rows. The grid's y is a head of Q or K, and one more
// workgroup makes the values.
//
// A thread holds four columns of every SLICES-th row of the head's mixing matrix, which it asks for
// before anything else and uses for all the tokens.
//
// Order of summation: a slice in sequence, the slices in four chains and those in a pair of pairs;
// then the squares in 32 chains and a butterfly. None of it depends on TOKENS.
//
// With STORES each span is one row. A channel of the history is then read by one thread alone, which
// can go on to replace it.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Words tables;
    Floats q, k, v;
    OutFloats history;
    Floats channels;
    Vectors mixing;
    OutFloats queries, keys, values;
    uint rows;
} p;

#include "lanes.glsl"
#include "history.glsl"
#include "convolve.glsl"

#define ACROSS (HEAD_DIM / 4)
#define SLICES (THREADS / ACROSS)
#define INPUTS (2 * HEAD_DIM)
#define OWN DIV_UP(INPUTS, SLICES)

shared float inputs[TOKENS][INPUTS];
shared float outputs[TOKENS][HEAD_DIM];
shared vec4 slice_sums[SLICES][ACROSS];

void store(uint row, uint channel) {
#if STORES
    Row own = p.step_rows.at[row];
    p.history.at[history_index(own.page, own.position, channel)] = in_step(row, channel);
#endif
}

void main() {
    uint first = gl_WorkGroupID.x * TOKENS;
    uint count = min(p.rows - first, TOKENS);
    uint head = gl_WorkGroupID.y;
    if (head == HEADS + KV_HEADS) {
        for (uint i = thread(); i < count * KV_CHANNELS; i += THREADS) {
            p.values.at[first * KV_CHANNELS + i] = delayed(first + i / KV_CHANNELS, i % KV_CHANNELS);
            store(first + i / KV_CHANNELS, QK_CHANNELS + i % KV_CHANNELS);
        }
        return;
    }

    uint slice = thread() / ACROSS, quad = thread() % ACROSS, lane = thread() % 32;
    uvec4 weights[OWN];
    REPEAT(i, OWN) weights[i] = p.mixing.at[(head * INPUTS + min(i * SLICES + slice, INPUTS - 1)) * ACROSS + quad];
    float gains[HEAD_DIM / 32];
    UNROLL(i, HEAD_DIM / 32) gains[i] = of_channel(GAIN, head * HEAD_DIM + 32 * i + lane);
    for (uint at = thread(); at < count * HEAD_DIM; at += THREADS) {
        uint t = at / HEAD_DIM, i = at % HEAD_DIM;
        outputs[t][i] = offset(first + t, head, i);
        vec2 both = convolved(first + t, head * HEAD_DIM + i);
        inputs[t][i] = both.x;
        inputs[t][HEAD_DIM + i] = both.y;
        store(first + t, head * HEAD_DIM + i);
    }
    barrier();

    [[dont_unroll]] for (uint t = 0; t < count; t++) {
        precise vec4 sums = vec4(0);
        REPEAT(i, OWN) if (i * SLICES + slice < INPUTS) {
            sums = fma(uintBitsToFloat(weights[i]), vec4(inputs[t][i * SLICES + slice]), sums);
        }
        if (slice < SLICES) slice_sums[slice][quad] = sums;
        barrier();
        for (uint i = thread(); i < HEAD_DIM; i += THREADS) {
            precise vec4 chains = vec4(outputs[t][i], 0, 0, 0);
            UNROLL(s, SLICES) chains[s % 4] += slice_sums[s][i / 4][i % 4];
            precise float sum = (chains.x + chains.y) + (chains.z + chains.w);
            outputs[t][i] = sum;
        }
        barrier();
    }

    // 32 threads finish each token.
    bool live = thread() / 32 < count;
    if (!TAKES_PART(live)) return;
    uint t = min(thread() / 32, count - 1);
    precise float squares = 0.0;
    UNROLL(i, HEAD_DIM / 32) squares += outputs[t][32 * i + lane] * outputs[t][32 * i + lane];
    float factor = unit_factor(sum_across(squares, 32));
    if (live) UNROLL(i, HEAD_DIM / 32) {
        uint column = head * HEAD_DIM + 32 * i + lane;
        precise float result = outputs[t][32 * i + lane] * factor * gains[i];
        if (head < HEADS) p.queries.at[(first + t) * Q_CHANNELS + column] = result;
        else p.keys.at[(first + t) * KV_CHANNELS + column - Q_CHANNELS] = result;
    }
}
