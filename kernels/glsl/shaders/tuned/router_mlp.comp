// ZAYA1's router, from its state to its logits, for TOKENS rows: the last layer's share of the
// state, a norm, and three small products with GELU between them. One workgroup does it all, since
// each product needs the whole of the last and is too small to be worth a dispatch.
//
// A team of 32 threads takes a tile of weight rows and a run of their blocks.
//
// Order of summation: a block in four chains, a run's blocks in sequence, and the runs in sequence;
// the norm's squares in 32 chains and a butterfly. None of it depends on TOKENS.

layout(push_constant) uniform Parameters {
    OutFloats state;
    Floats last_state, scales;
    Floats norm;
    Vectors weights0, weights1, weights2;
    Floats bias0, bias1;
    OutFloats logits;
    uint rows;
} p;

#include "lanes.glsl"
#include "weights.glsl"
#include "gelu.glsl"

#define BLOCKS (WIDTH / 32)
#define TEAMS (THREADS / 32)
// As many runs as keep every team busy.
#define RUNS(outputs) clamp(THREADS / (outputs), 1, BLOCKS)

shared float inputs[TOKENS][WIDTH];
shared float run_sums[TOKENS][max(THREADS, max(WIDTH, OUT_WIDTH))];

// Leaves the sums of each run. Its first barrier waits for `inputs`, with weights already on their way.
void multiply(Format f, Vectors matrix, uint outputs) {
    uint tiles = outputs / 32, runs = RUNS(outputs);
    uint team = thread() / 32, lane = thread() % 32;
    Stored next = fetch(f, matrix, team % tiles, lane, min(team / tiles, BLOCKS - 1));
    barrier();
    [[dont_unroll]] for (uint task = team; task < tiles * runs; task += TEAMS) {
        if (task != team) next = fetch(f, matrix, task % tiles, lane, task / tiles);
        precise float sums[TOKENS];
        UNROLL(t, TOKENS) sums[t] = 0.0;
        [[dont_unroll]] for (uint block = task / tiles; block < BLOCKS; block += runs) {
            vec4 weights[8];
            dequantise(f, next, weights);
            REPEAT(t, TOKENS) {
                precise vec4 chains = vec4(0);
                UNROLL(j, 8) UNROLL(i, 4) chains[i] = fma(weights[j][i], inputs[t][32 * block + 4 * j + i], chains[i]);
                sums[t] += (chains.x + chains.y) + (chains.z + chains.w);
            }
            if (block + runs < BLOCKS) next = fetch(f, matrix, task % tiles, lane, block + runs);
        }
        UNROLL(t, TOKENS) run_sums[t][task * 32 + lane] = sums[t];
    }
    barrier();
}

float joined(uint token, uint column, uint outputs) {
    precise float sum = 0.0;
    for (uint run = 0; run < RUNS(outputs); run++) sum += run_sums[token][run * outputs + column];
    return sum;
}

void hidden_layer(Format f, Vectors matrix, Floats bias) {
    float biases[DIV_UP(TOKENS * WIDTH, THREADS)];
    UNROLL(i, biases.length()) biases[i] = bias.at[(i * THREADS + thread()) % WIDTH];
    multiply(f, matrix, WIDTH);
    REPEAT(i, biases.length()) {
        uint t = (i * THREADS + thread()) / WIDTH, column = (i * THREADS + thread()) % WIDTH;
        if (t >= TOKENS) break;
        precise float sum = joined(t, column, WIDTH) + biases[i];
        inputs[t][column] = gelu(sum);
    }
}

void main() {
    fill_tables();
    uint first = gl_WorkGroupID.x * TOKENS;
    uint count = min(p.rows - first, TOKENS);

    // 32 threads start each token.
    uint team = thread() / 32, lane = thread() % 32;
    if (TAKES_PART(team < TOKENS)) {
        float state[BLOCKS], norm[BLOCKS];
        precise float squares = 0.0;
        UNROLL(i, BLOCKS) {
            uint column = 32 * i + lane, at = (first + team) * WIDTH + column;
            state[i] = team < count ? p.state.at[at] : 0.0;
            norm[i] = p.norm.at[column];
#if CARRIES
            precise float kept = fma(state[i], p.scales.at[3 * column + 1], p.scales.at[3 * column + 2]);
            precise float sum = fma(team < count ? p.last_state.at[at] : 0.0, p.scales.at[3 * column], kept);
            state[i] = sum;
#endif
            squares += state[i] * state[i];
        }
        precise float factor = inversesqrt(sum_across(squares, 32) * (1.0 / WIDTH) + EPSILON);
        UNROLL(i, BLOCKS) {
            precise float normed = state[i] * factor * norm[i];
            if (team < TOKENS) inputs[team][32 * i + lane] = normed;
            if (CARRIES == 1 && team < count) p.state.at[(first + team) * WIDTH + 32 * i + lane] = state[i];
        }
    }

    hidden_layer(FORMAT0, p.weights0, p.bias0);
    hidden_layer(FORMAT1, p.weights1, p.bias1);
    multiply(FORMAT2, p.weights2, OUT_WIDTH);
    for (uint i = thread(); i < count * OUT_WIDTH; i += THREADS) {
        p.logits.at[first * OUT_WIDTH + i] = joined(i / OUT_WIDTH, i % OUT_WIDTH, OUT_WIDTH);
    }
}
