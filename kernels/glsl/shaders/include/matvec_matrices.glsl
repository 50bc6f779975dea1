// matvec.glsl's sums on int8 matrix units, for a batch of many tokens.
//
// A team takes one chain of one matrix, and each of its subgroups works alone on its lanes' rows.
// For each block, the lanes unpack their weights into shared memory, once, and the subgroup
// multiplies them by as many fragments of N tokens as the batch has. So one more token costs at most
// one more fragment.
//
// Which thread holds which element of a matrix is the driver's secret. Scales therefore come as
// matrices too, loaded with a stride of 0, and the fold goes element by element.

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require

#define Weights coopmat<int8_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Inputs coopmat<int8_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Dots coopmat<int, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

#define SUBGROUPS (THREADS / SUBGROUP)
#define STRIPS (SUBGROUP / M)
#define FRAGMENTS (TOKENS / N)
#define MATRIX_TEAMS (ALL_TEAMS / MATRICES)
#define CHAIN_BLOCKS (CHAIN_RUNS * RUN_BLOCKS)
// A subgroup brings in the inputs of INPUT_BLOCKS blocks at a time, a token's block to a lane.
#define ENTRIES (INPUT_BLOCKS * TOKENS)
#define OWN_ENTRIES DIV_UP(ENTRIES, SUBGROUP)

// A subgroup's codes: its rows', then its entries'. Each takes three vectors, though two would hold
// it, so that neighbours lie in different banks. At the end the sums of SHARED_TOKENS tokens take
// their place, padded likewise.
#define INPUTS_AT (SUBGROUP * 3)
#define SUMS_STRIDE (SUBGROUP / 4 + 1)
// A matrix starts on an element of its array, so with K of 8 a vector has to be two of those.
#if K == 8
#define UNITS 2
#define Unit uvec2
#else
#define UNITS 1
#define Unit uvec4
#endif
shared Unit stage[SUBGROUPS][UNITS * max(INPUTS_AT + ENTRIES * 3, SHARED_TOKENS * SUMS_STRIDE)];
// As many of the fold's factors as the formats need.
shared float row_factors[SUBGROUPS][FACTORS * SUBGROUP];
shared float input_factors[SUBGROUPS][min(FACTORS, 3) * ENTRIES];

uint factors_of(Format f) {
    return has_half_scales(f) ? 4 : has_signed_codes(f) ? 1 : 2;
}

void put(uint at, uvec4 vector) {
    stage[gl_SubgroupID][at * UNITS] = Unit(vector);
    if (UNITS == 2) stage[gl_SubgroupID][at * UNITS + 1] = Unit(vector.zwzw);
}

// Halves with scales of their own need a product each. A row then lies as (first half, zeros,
// second half): two overlapping windows of 32, each of which leaves out the other half.
void stage_weights(Format f, Block w) {
    uint s = gl_SubgroupID, row = gl_SubgroupInvocationID;
    put(row * 3, uvec4(w.codes[0], w.codes[1], w.codes[2], w.codes[3]));
    put(row * 3 + (has_half_scales(f) ? 2 : 1), uvec4(w.codes[4], w.codes[5], w.codes[6], w.codes[7]));
    vec2 offset = offset_of(f, w);
    vec4 factors = vec4(w.scale.x, offset.x, w.scale.y, offset.y);
    UNROLL(i, FACTORS) if (i < factors_of(f)) row_factors[s][i * SUBGROUP + row] = factors[i];
}

void stage_inputs(Format f, uvec4 fetched[OWN_ENTRIES][3]) {
    uint s = gl_SubgroupID;
    UNROLL(e, OWN_ENTRIES) {
        uint entry = e * SUBGROUP + gl_SubgroupInvocationID;
        if (ENTRIES % SUBGROUP != 0 && entry >= ENTRIES) break;
        UNROLL(i, 2) put(INPUTS_AT + entry * 3 + i, fetched[e][i]);
        vec4 x = uintBitsToFloat(fetched[e][2]);
        vec3 factors = has_half_scales(f) ? x.xyz : x.xww;
        UNROLL(i, min(FACTORS, 3)) if (i < factors_of(f)) input_factors[s][i * ENTRIES + entry] = factors[i];
    }
}

// Entries past the batch keep what they had: no sum that counts sees them.
void fetch_inputs(Batch batch, uint first, inout uvec4 fetched[OWN_ENTRIES][3]) {
    UNROLL(e, OWN_ENTRIES) {
        uint entry = e * SUBGROUP + gl_SubgroupInvocationID;
        uint block = min(first + entry / TOKENS, BLOCKS - 1), token = entry % TOKENS;
        if (entry < ENTRIES && token < batch.count) UNROLL(i, 3) {
            fetched[e][i] = p.in_packed.at[packed_input(batch, token, block * 3 + i)];
        }
    }
}

// Folds the staged block into `sums`. Its inputs begin at entry `first`.
void fold_block(Format f, uint first, uint tokens, inout Sums sums[FRAGMENTS][STRIPS]) {
    uint s = gl_SubgroupID;
    uint windows = has_half_scales(f) ? 2 : 1;
    Weights weights[STRIPS][2][32 / K];
    Sums w[STRIPS][4];
    UNROLL(strip, STRIPS) {
        UNROLL(h, 2) if (h < windows) UNROLL(k, 32 / K) {
            coopMatLoad(weights[strip][h][k], stage[s], ((strip * M * 3 + h) * 16 + k * K) * UNITS / 16, 3 * UNITS, BY_ROWS);
        }
        UNROLL(i, 4) {
            w[strip][i] = Sums(0.0);
            if (i < factors_of(f)) coopMatLoad(w[strip][i], row_factors[s], i * SUBGROUP + strip * M, 0, BY_COLUMNS);
        }
    }
    UNROLL(t, FRAGMENTS) if (t == 0 || t * N < tokens) {
        Inputs inputs[32 / K];
        uint at = (INPUTS_AT + (first + t * N) * 3) * UNITS;
        UNROLL(k, 32 / K) coopMatLoad(inputs[k], stage[s], at + k * K * UNITS / 16, 3 * UNITS, BY_COLUMNS);
        Sums x[3];
        UNROLL(i, 3) {
            x[i] = Sums(0.0);
            if (i < factors_of(f)) coopMatLoad(x[i], input_factors[s], i * ENTRIES + first + t * N, 0, BY_ROWS);
        }
        UNROLL(strip, STRIPS) {
            Sums dots[2];
            UNROLL(h, 2) {
                Dots exact = Dots(0);
                if (h < windows) UNROLL(k, 32 / K) exact = coopMatMulAdd(weights[strip][h][k], inputs[k], exact);
                dots[h] = Sums(exact);
            }
            UNROLL(e, dots[0].length()) {
                vec2 scale = vec2(w[strip][0][e], w[strip][2][e]);
                vec2 offset = vec2(w[strip][1][e], w[strip][3][e]);
                vec4 factors = vec4(x[0][e], x[1][e], x[2][e], x[1][e]);
                // Runs of one block need no sums of their own: `sums` are then the chain's.
                float before = sums[t][strip][e];
                precise float sum = fold(f, vec2(dots[0][e], dots[1][e]), scale, offset, factors, RUN_BLOCKS > 1 ? before : 0.0);
                if (RUN_BLOCKS == 1) sum += before;
                sums[t][strip][e] = sum;
            }
        }
    }
}

void end_run(inout Sums sums[FRAGMENTS][STRIPS], inout Sums chain[FRAGMENTS][STRIPS]) {
    UNROLL(t, FRAGMENTS) UNROLL(strip, STRIPS) {
        UNROLL(e, sums[t][strip].length()) {
            precise float sum = chain[t][strip][e] + sums[t][strip][e];
            chain[t][strip][e] = sum;
        }
        sums[t][strip] = Sums(0.0);
    }
}

// As on threads, loads are carried round the loop. Every team takes the same turns, past the row's
// end with weights of 0: where subgroups may part ways, NVIDIA's barrier among one costs 30
// instructions, not 1.
void sum_chain(Format f, Vectors matrix, uint row, Batch batch, out Sums chain[FRAGMENTS][STRIPS]) {
    uint first = team() % MATRIX_TEAMS * CHAIN_BLOCKS;
    const bool overruns = MATRIX_TEAMS * CHAIN_BLOCKS > BLOCKS;
    Stored stored[AHEAD];
    UNROLL(i, AHEAD) stored[i] = fetch(f, matrix, row / 32, row % 32, overruns ? min(first + i, BLOCKS - 1) : first + i);
    uvec4 fetched[OWN_ENTRIES][3];
    fetch_inputs(batch, first, fetched);
    fill_tables();

    if (has_half_scales(f)) put(gl_SubgroupInvocationID * 3 + 1, uvec4(0));
    Sums sums[FRAGMENTS][STRIPS];
    UNROLL(t, FRAGMENTS) UNROLL(strip, STRIPS) chain[t][strip] = sums[t][strip] = Sums(0.0);
    [[dont_unroll]] for (uint turn = 0; turn < CHAIN_BLOCKS; turn += AHEAD) UNROLL(i, AHEAD) {
        uint done = turn + i, block = first + done;
        if (CHAIN_BLOCKS % AHEAD != 0 && i >= CHAIN_BLOCKS % AHEAD && done >= CHAIN_BLOCKS) continue;
        Block w = unpack(f, stored[i]);
        if (overruns && block >= BLOCKS) w.scale = w.minimum = vec2(0);
        if (done + AHEAD < CHAIN_BLOCKS) stored[i] = fetch(f, matrix, row / 32, row % 32, min(block + AHEAD, BLOCKS - 1));
        barrier_among(SUBGROUP);
        stage_weights(f, w);
        if (i % INPUT_BLOCKS == 0) {
            stage_inputs(f, fetched);
            if (done + INPUT_BLOCKS < CHAIN_BLOCKS) fetch_inputs(batch, block + INPUT_BLOCKS, fetched);
        }
        barrier_among(SUBGROUP);
        fold_block(f, i % INPUT_BLOCKS * TOKENS, batch.count, sums);
        if (RUN_BLOCKS > 1 && CHAIN_RUNS > 1 && (done + 1) % RUN_BLOCKS == 0) end_run(sums, chain);
    }
    if (RUN_BLOCKS == 1 || CHAIN_RUNS == 1) chain = sums;
}

// The sum of one matrix's chains for this thread's row and token.
float joined(uint matrix, uint token) {
    uint word = token % SHARED_TOKENS * SUMS_STRIDE * 4 + lane() % SUBGROUP;
    precise float sum = 0.0;
    UNROLL(chain, CHAINS) {
        uint owner = ((matrix * MATRIX_TEAMS + chain) * LANES + lane()) / SUBGROUP;
        sum += uintBitsToFloat(stage[owner][word * UNITS / 4][word % (4 / UNITS)]);
    }
    return sum;
}

// Gate and up have one format here.
Totals multiply(Format f[MATRICES], Vectors matrices[MATRICES], uint row, Batch batch) {
    Sums chain[FRAGMENTS][STRIPS];
    sum_chain(f[0], team() < MATRIX_TEAMS ? matrices[0] : matrices[MATRICES - 1], row, batch, chain);
    Totals totals;
    UNROLL(share, TOKENS / SHARED_TOKENS) {
        if (share > 0) barrier(); else barrier_among(SUBGROUP);
        UNROLL(t, SHARED_TOKENS / N) UNROLL(strip, STRIPS) {
            uint at = t * N * SUMS_STRIDE + strip * M / 4;
            Sums sums = chain[share * SHARED_TOKENS / N + t][strip];
            coopMatStore(sums, stage[gl_SubgroupID], at * UNITS, SUMS_STRIDE * UNITS, BY_COLUMNS);
        }
        barrier();
        UNROLL(i, SHARED_TOKENS / ALL_TEAMS) {
            uint pass = share * SHARED_TOKENS / ALL_TEAMS + i;
            UNROLL(m, MATRICES) totals.of[pass][m] = joined(m, own_token(pass));
        }
    }
    return totals;
}
