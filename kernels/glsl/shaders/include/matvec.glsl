// The core of every matvec kernel: LANES weight rows against TOKENS input vectors.
//
// A thread owns one weight row and one run of its blocks. Neighbours own neighbouring rows, so they
// read one stretch of weights and the very same activations. Afterwards thread (lane, t) finishes
// row `lane` for token t.
//
// Order of summation: a block's integer sum is exact; a run folds its blocks in sequence; runs join
// in four chains, and those in a pair of pairs. RUNS and RUN_BLOCKS depend on the matrix alone and
// no token's sum touches another's, so one row and 64 rows give the same bits.
//
// Needs lanes.glsl and weights.glsl.

#ifndef RANKS
#define RANKS 1 // Sets of runs in a workgroup, each on a matrix of its own.
#endif
#define BLOCKS (IN_WIDTH / 32)

shared float run_sums[MATRICES][TOKENS][RANKS * RUNS][LANES];

uint lane() { return thread() % LANES; }
uint team() { return thread() / LANES; }

// The vectors that a workgroup multiplies. Past `count` they repeat the last, so that any can be read.
struct Batch {
    uint count;
    uint matrix;
    uint inputs[TOKENS];
    uint own_input; // Those of the token that this thread finishes.
    uint own_output;
};

#if GROUPED
// Up to TOKENS pairs of a row and a rank, which all chose one expert.
Batch this_batch() {
    uvec4 group = p.groups.at[gl_WorkGroupID.x];
    Batch batch;
    batch.matrix = group.x;
    batch.count = group.z;
    uint last = max(group.z, 1) - 1;
    UNROLL(t, TOKENS) batch.inputs[t] = p.order.at[group.y + min(t, last)] / PAIRS_PER_INPUT;
    batch.own_output = p.order.at[group.y + min(team(), last)];
    batch.own_input = batch.own_output / PAIRS_PER_INPUT;
    return batch;
}
#else
Batch this_batch() {
    uint first = gl_WorkGroupID.x * TOKENS;
    Batch batch;
    batch.matrix = 0;
    batch.count = TOKENS == 1 ? 1 : min(p.rows - first, TOKENS);
    UNROLL(t, TOKENS) batch.inputs[t] = first + min(t, batch.count - 1);
    batch.own_input = batch.own_output = first + min(team(), batch.count - 1);
    return batch;
}
#endif

int dot4(uint a, uint b) {
#if INTEGER_DOT
    return dotPacked4x8EXT(int(a), int(b));
#else
    const ivec4 up = ivec4(24, 16, 8, 0);
    ivec4 products = (ivec4(a) << up >> 24) * (ivec4(b) << up >> 24);
    return products.x + products.y + products.z + products.w;
#endif
}

float fold_quantised(Format f, Block w, uint at, float sum) {
    uvec4 codes[2] = {p.in_packed.at[at * 3], p.in_packed.at[at * 3 + 1]};
    vec4 x = uintBitsToFloat(p.in_packed.at[at * 3 + 2]);
    int dots[2] = {0, 0};
    UNROLL(j, 8) dots[has_half_scales(f) ? j / 4 : 0] += dot4(w.codes[j], codes[j / 4][j % 4]);
    precise vec2 offset = f.zero > 0 ? w.scale * float(f.zero) : w.minimum;
    precise float product = w.scale.x * float(dots[0]);
    precise float result = sum;
    if (has_half_scales(f)) {
        product = fma(w.scale.y, float(dots[1]), product);
        result = fma(-offset.y, x.z, fma(-offset.x, x.y, result));
    } else if (!has_signed_codes(f)) {
        result = fma(-offset.x, x.w, result);
    }
    result = fma(product, x.x, result);
    return result;
}

float fold_floats(Format f, Stored s, uint at, float sum) {
    precise vec4 sums = vec4(0);
    UNROLL(j, 8) sums = fma(unpack_floats(f, s, j), uintBitsToFloat(p.in_floats.at[at * 8 + j]), sums);
    precise float result = sum + ((sums.x + sums.y) + (sums.z + sums.w));
    return result;
}

float fold(Format f, Stored s, Block w, uint at, float sum) {
    return is_float(f) ? fold_floats(f, s, at, sum) : fold_quantised(f, w, at, sum);
}

// Sums this thread's run of weight row `row` in one matrix or two, for every token of the batch.
void sum_run(Format f[MATRICES], Vectors matrices[MATRICES], uint row, Batch batch) {
    uint first = team() % RUNS * RUN_BLOCKS;
    float sums[MATRICES][TOKENS];
    UNROLL(m, MATRICES) UNROLL(t, TOKENS) sums[m][t] = 0.0;
    const bool ragged = RUN_BLOCKS % AHEAD != 0 || RUNS * RUN_BLOCKS != BLOCKS;
    [[dont_unroll]] for (uint done = 0; done < RUN_BLOCKS; done += AHEAD) {
        Stored stored[AHEAD][MATRICES];
        UNROLL(i, AHEAD) UNROLL(m, MATRICES) {
            uint block = ragged ? min(first + done + i, BLOCKS - 1) : first + done + i;
            stored[i][m] = fetch(f[m], matrices[m], row / 32, row % 32, block);
        }
        if (done == 0) fill_tables();
        UNROLL(i, AHEAD) {
            // A block past the run's end is worked and dropped: a branch would hold up the loads.
            bool counts = !ragged || (done + i < RUN_BLOCKS && first + done + i < BLOCKS);
            uint block = ragged ? min(first + done + i, BLOCKS - 1) : first + done + i;
            Block blocks[MATRICES];
            UNROLL(m, MATRICES) if (!is_float(f[m])) blocks[m] = unpack(f[m], stored[i][m]);
            REPEAT(t, TOKENS) if (GROUPED == 0 || t < batch.count) {
                uint at = batch.inputs[t] * BLOCKS + block;
                UNROLL(m, MATRICES) {
                    float sum = fold(f[m], stored[i][m], blocks[m], at, sums[m][t]);
                    sums[m][t] = counts ? sum : sums[m][t];
                }
            }
        }
    }
    if (THREADS == RANKS * RUNS * LANES || team() < RANKS * RUNS) {
        UNROLL(m, MATRICES) UNROLL(t, TOKENS) run_sums[m][t][team()][lane()] = sums[m][t];
    }
}

// The whole row's sum for this thread's token. Call it after a barrier.
float joined(uint matrix, uint rank) {
    uint token = min(team(), TOKENS - 1);
    precise vec4 chains = vec4(0);
    UNROLL(run, RUNS) chains[run % 4] += run_sums[matrix][token][rank * RUNS + run][lane()];
    precise float sum = (chains.x + chains.y) + (chains.z + chains.w);
    return sum;
}

// With IN_NORM the input's norm is half done (see residual.glsl). This lane's share of its squares.
float fetch_squares(Batch batch) {
    precise float sum = 0.0;
#if IN_NORM
    if (team() < TOKENS) UNROLL(i, DIV_UP(BLOCKS, LANES)) {
        uint block = i * LANES + lane();
        float squares = p.in_squares.at[batch.own_input * BLOCKS + min(block, BLOCKS - 1)];
        sum += block < BLOCKS ? squares : 0.0;
    }
#endif
    return sum;
}

// The factor that finishes that norm.
float norm_factor(float squares) {
#if IN_NORM
    precise float mean = sum_across(squares, LANES) * (1.0 / IN_WIDTH) + IN_EPSILON;
    return inversesqrt(mean);
#else
    return 1.0;
#endif
}
