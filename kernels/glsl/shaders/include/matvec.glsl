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
// How often a thread checks for the end of a batch that is not full. An expert's seldom is.
#define TOKEN_STEP (GROUPED == 1 ? 1 : 2)

shared float run_sums[MATRICES][TOKENS][RANKS * RUNS][LANES];

uint lane() { return thread() % LANES; }
uint team() { return thread() / LANES; }

// The vectors that a workgroup multiplies.
struct Batch {
    uint first;
    uint count;
    uint matrix;
    uint own_input; // Those of the token that this thread finishes.
    uint own_output;
};

// A token's row, or with GROUPED its pair of a row and a rank. Past the last, the last.
uint output_of(Batch batch, uint token) {
    uint place = batch.first + min(token, max(batch.count, 1) - 1);
#if GROUPED
    return p.order.at[place];
#else
    return place;
#endif
}

uint input_of(Batch batch, uint token) {
    return output_of(batch, token) / PAIRS_PER_INPUT;
}

Batch this_batch() {
    Batch batch;
#if GROUPED
    uvec4 group = p.groups.at[gl_WorkGroupID.x];
    batch.matrix = group.x;
    batch.first = group.y;
    batch.count = group.z;
#else
    batch.matrix = 0;
    batch.first = gl_WorkGroupID.x * TOKENS;
    batch.count = TOKENS == 1 ? 1 : min(p.rows - batch.first, TOKENS);
#endif
    batch.own_input = input_of(batch, team());
    batch.own_output = output_of(batch, team());
    return batch;
}

// A team brings in the packed inputs of a turn together, a vector each, and reads them from here.
#define TURN_INPUTS (TOKENS * AHEAD * 3)
#define OWN_INPUTS DIV_UP(TURN_INPUTS, LANES)
shared uvec4 inputs[THREADS / LANES][PACKED == 1 ? TURN_INPUTS : 1];

int add_dot4(uint a, uint b, int sum) {
#if INTEGER_DOT
    return sum + dotPacked4x8EXT(int(a), int(b));
#else
    const ivec4 up = ivec4(24, 16, 8, 0);
    ivec4 products = (ivec4(a) << up >> 24) * (ivec4(b) << up >> 24);
    return sum + products.x + products.y + products.z + products.w;
#endif
}

float fold_quantised(Format f, Block w, uint at, float sum) {
    uvec4 codes[2] = {inputs[team()][PACKED * at * 3], inputs[team()][PACKED * (at * 3 + 1)]};
    vec4 x = uintBitsToFloat(inputs[team()][PACKED * (at * 3 + 2)]);
    int dots[2] = {0, 0};
    UNROLL(j, 8) {
        uint part = has_half_scales(f) ? j / 4 : 0;
        dots[part] = add_dot4(w.codes[j], codes[j / 4][j % 4], dots[part]);
    }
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

// Where there are workgroups enough, a team takes TEAM_RUNS runs one after the other.
#define TEAMS DIV_UP(RUNS, TEAM_RUNS)
#define TEAM_BLOCKS (TEAM_RUNS * RUN_BLOCKS)

// A team's last turn, or the last team, may reach past its end.
const bool RAGGED = TEAM_BLOCKS % AHEAD != 0 || TEAMS * TEAM_BLOCKS != BLOCKS;

void end_run(uint run, inout float sums[MATRICES][TOKENS]) {
    if (THREADS != RANKS * TEAMS * LANES && team() >= RANKS * TEAMS) return;
    UNROLL(m, MATRICES) UNROLL(t, TOKENS) {
        run_sums[m][t][team() / TEAMS * RUNS + run][lane()] = sums[m][t];
        sums[m][t] = 0.0;
    }
}

// Sums this thread's runs of weight row `row` in one matrix or two, for every token of the batch.
//
// A turn of the loop takes AHEAD blocks. As soon as one is unpacked, its registers are sent for the
// block that the next turn wants. The loop stays a loop even for one turn: left to itself a compiler
// moves each load down to its use, to save registers, and then every block waits for memory alone.
void sum_run(Format f[MATRICES], Vectors matrices[MATRICES], uint row, Batch batch) {
    uint first = team() % TEAMS * TEAM_BLOCKS;
    uint end = RAGGED ? min(first + TEAM_BLOCKS, BLOCKS) : first + TEAM_BLOCKS;
    Stored stored[AHEAD][MATRICES];
    UNROLL(i, AHEAD) UNROLL(m, MATRICES) {
        stored[i][m] = fetch(f[m], matrices[m], row / 32, row % 32, RAGGED ? min(first + i, end - 1) : first + i);
    }
    uint sources[OWN_INPUTS], last_sources[OWN_INPUTS];
    uvec4 fetched[OWN_INPUTS];
    if (PACKED == 1) UNROLL(i, OWN_INPUTS) {
        uint start = input_of(batch, (i * LANES + lane()) / (AHEAD * 3)) * (BLOCKS * 3);
        sources[i] = start + first * 3 + (i * LANES + lane()) % (AHEAD * 3);
        last_sources[i] = start + BLOCKS * 3 - 1;
        fetched[i] = p.in_packed.at[RAGGED ? min(sources[i], last_sources[i]) : sources[i]];
    }
    fill_tables();

    float sums[MATRICES][TOKENS];
    UNROLL(m, MATRICES) UNROLL(t, TOKENS) sums[m][t] = 0.0;
    [[dont_unroll]] for (uint done = 0; done < TEAM_BLOCKS; done += AHEAD) {
        if (PACKED == 1) {
            barrier_among(LANES);
            UNROLL(i, OWN_INPUTS) {
                if (i * LANES + lane() < TURN_INPUTS) inputs[team()][i * LANES + lane()] = fetched[i];
                uint next = sources[i] + (done + AHEAD) * 3;
                if (AHEAD < TEAM_BLOCKS && next <= last_sources[i]) fetched[i] = p.in_packed.at[next];
            }
            barrier_among(LANES);
        }
        UNROLL(i, AHEAD) {
            uint block = first + done + i;
            if (RAGGED && block >= end) break;
            Stored now[MATRICES] = stored[i];
            Block blocks[MATRICES];
            UNROLL(m, MATRICES) if (!is_float(f[m])) blocks[m] = unpack(f[m], now[m]);
            if (AHEAD < TEAM_BLOCKS && block + AHEAD < end) UNROLL(m, MATRICES) {
                stored[i][m] = fetch(f[m], matrices[m], row / 32, row % 32, block + AHEAD);
            }
            REPEAT(t, TOKENS) {
                if (t > 0 && t % TOKEN_STEP == 0 && t >= batch.count) break;
                UNROLL(m, MATRICES) sums[m][t] = is_float(f[m])
                    ? fold_floats(f[m], now[m], input_of(batch, t) * BLOCKS + block, sums[m][t])
                    : fold_quantised(f[m], blocks[m], t * AHEAD + i, sums[m][t]);
            }
            if (TEAM_RUNS > 1 && (block + 1) % RUN_BLOCKS == 0 && block + 1 < end) end_run(block / RUN_BLOCKS, sums);
        }
    }
    end_run((end - 1) / RUN_BLOCKS, sums);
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
