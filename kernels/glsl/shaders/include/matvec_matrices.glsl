// matvec.glsl's sums on int8 matrix units, for a batch of many tokens.
//
// A team takes one chain of one matrix, and each of its subgroups works alone on its lanes' rows.
// For each block, the lanes unpack their weights into shared memory, once, and the subgroup
// multiplies them by each fragment of N tokens. There is a shader for each number of fragments, so
// one more token costs at most one more of them.
//
// Which thread holds which element of a matrix is the driver's secret. Scales therefore come as
// matrices too, loaded with a stride of 0, and the fold goes element by element.

#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#include "matrices.glsl"

#define Weights coopmat<int8_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Inputs coopmat<int8_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Dots coopmat<int, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

#define STRIPS (SUBGROUP / M)
#define FRAGMENTS (TOKENS / N)
// A thread's share of one accumulator.
#define ELEMENTS (M * N / SUBGROUP)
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

// A block that there is, for one that may lie past the chain's end or the row's.
uint within(uint block) {
    return min(block, min((team() % MATRIX_TEAMS + 1) * CHAIN_BLOCKS, BLOCKS) - 1);
}

bool has_entry(uint e) {
    return (e + 1) * SUBGROUP <= ENTRIES || e * SUBGROUP + gl_SubgroupInvocationID < ENTRIES;
}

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
        if (!has_entry(e)) break;
        UNROLL(i, 2) put(INPUTS_AT + entry * 3 + i, fetched[e][i]);
        vec4 x = uintBitsToFloat(fetched[e][2]);
        vec3 factors = has_half_scales(f) ? x.xyz : x.xww;
        UNROLL(i, min(FACTORS, 3)) if (i < factors_of(f)) input_factors[s][i * ENTRIES + entry] = factors[i];
    }
}

// Entries past the batch repeat its last token.
void fetch_inputs(Batch batch, uint first, inout uvec4 fetched[OWN_ENTRIES][3]) {
    UNROLL(e, OWN_ENTRIES) {
        uint entry = e * SUBGROUP + gl_SubgroupInvocationID;
        uint block = within(first + entry / TOKENS), token = entry % TOKENS;
        UNROLL(i, 3) {
            uint at = packed_input(batch, token, block * 3 + i);
            if (has_entry(e)) fetched[e][i] = p.in_packed.at[at];
        }
    }
}

// Folds the staged block, whose inputs begin at entry `first`, into the sums. Runs of one block need
// no sums of their own: `sums` are then the chain's.
//
// It is one function because NVIDIA's compiler sends matrices through memory to copy an array of them.
void fold_block(Format f, uint first, inout float sums[FRAGMENTS][STRIPS][ELEMENTS]) {
    uint s = gl_SubgroupID;
    Weights weights[STRIPS][2][32 / K];
    vec4 w[STRIPS][ELEMENTS];
    UNROLL(strip, STRIPS) {
        UNROLL(h, 2) if (h < (has_half_scales(f) ? 2 : 1)) UNROLL(k, 32 / K) {
            uint byte = (strip * M * 3 + h) * 16 + k * K;
            coopMatLoad(weights[strip][h][k], stage[s], byte * UNITS / 16, 3 * UNITS, BY_ROWS);
        }
        UNROLL(i, 4) {
            Sum factor = Sum(0.0);
            if (i < factors_of(f)) coopMatLoad(factor, row_factors[s], i * SUBGROUP + strip * M, 0, BY_COLUMNS);
            UNROLL(e, ELEMENTS) w[strip][e][i] = factor[e];
        }
    }
    UNROLL(t, FRAGMENTS) {
        uint entry = first + t * N;
        Inputs inputs[32 / K];
        UNROLL(k, 32 / K) {
            uint byte = (INPUTS_AT + entry * 3) * 16 + k * K;
            coopMatLoad(inputs[k], stage[s], byte * UNITS / 16, 3 * UNITS, BY_COLUMNS);
        }
        vec3 x[ELEMENTS];
        UNROLL(i, 3) {
            Sum factor = Sum(0.0);
            if (i < factors_of(f)) coopMatLoad(factor, input_factors[s], i * ENTRIES + entry, 0, BY_ROWS);
            UNROLL(e, ELEMENTS) x[e][i] = factor[e];
        }
        UNROLL(strip, STRIPS) {
            Dots low = Dots(0), high = Dots(0);
            UNROLL(k, 32 / K) {
                low = coopMatMulAdd(weights[strip][0][k], inputs[k], low);
                if (has_half_scales(f)) high = coopMatMulAdd(weights[strip][1][k], inputs[k], high);
            }
            Sum lows = Sum(low), highs = Sum(high);
            UNROLL(e, ELEMENTS) {
                float before = sums[t][strip][e];
                vec2 dots = vec2(lows[e], highs[e]);
                precise float sum = fold(f, dots, w[strip][e].xz, w[strip][e].yw, x[e].xyzy, RUN_BLOCKS > 1 ? before : 0.0);
                if (RUN_BLOCKS == 1) sum += before;
                sums[t][strip][e] = sum;
            }
        }
    }
}

#define EACH_SUM UNROLL(t, FRAGMENTS) UNROLL(strip, STRIPS) UNROLL(e, ELEMENTS)

// A turn of the loop takes AHEAD blocks, while the next turn's are on their way. The loop has no
// branch that it can do without. So the last turn fetches its own block again, which measured faster
// than a test, and every team takes the same turns, past the row's end with weights of 0: where
// subgroups may part ways, NVIDIA's barrier among one costs 30 instructions, not 1.
void sum_chain(Format f, Vectors matrix, uint row, Batch batch, out float chain[FRAGMENTS][STRIPS][ELEMENTS]) {
    uint first = team() % MATRIX_TEAMS * CHAIN_BLOCKS;
    Stored next[AHEAD];
    UNROLL(i, AHEAD) next[i] = fetch(f, matrix, row / 32, row % 32, within(first + i));
    uvec4 fetched[OWN_ENTRIES][3];
    fetch_inputs(batch, first, fetched);
    fill_tables();

    if (has_half_scales(f)) put(gl_SubgroupInvocationID * 3 + 1, uvec4(0));
    float sums[FRAGMENTS][STRIPS][ELEMENTS];
    EACH_SUM chain[t][strip][e] = sums[t][strip][e] = 0.0;
    [[dont_unroll]] for (uint turn = 0; turn < CHAIN_BLOCKS; turn += AHEAD) {
        Stored now[AHEAD];
        UNROLL(i, AHEAD) now[i] = next[i];
        if (AHEAD < CHAIN_BLOCKS) UNROLL(i, AHEAD) {
            next[i] = fetch(f, matrix, row / 32, row % 32, within(first + turn + AHEAD + i));
        }
        UNROLL(i, AHEAD) {
            uint done = turn + i;
            Block w = unpack(f, now[i]);
            if (MATRIX_TEAMS * CHAIN_BLOCKS > BLOCKS && first + done >= BLOCKS) w.scale = w.minimum = vec2(0);
            barrier_among(SUBGROUP);
            stage_weights(f, w);
            if (i % INPUT_BLOCKS == 0) {
                stage_inputs(f, fetched);
                if (INPUT_BLOCKS < CHAIN_BLOCKS) fetch_inputs(batch, first + done + INPUT_BLOCKS, fetched);
            }
            barrier_among(SUBGROUP);
            fold_block(f, i % INPUT_BLOCKS * TOKENS, sums);
            if (RUN_BLOCKS > 1 && CHAIN_RUNS > 1 && (done + 1) % RUN_BLOCKS == 0) EACH_SUM {
                precise float sum = chain[t][strip][e] + sums[t][strip][e];
                chain[t][strip][e] = sum;
                sums[t][strip][e] = 0.0;
            }
        }
    }
    if (RUN_BLOCKS == 1 || CHAIN_RUNS == 1) EACH_SUM chain[t][strip][e] = sums[t][strip][e];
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
    float chain[FRAGMENTS][STRIPS][ELEMENTS];
    sum_chain(f[0], team() < MATRIX_TEAMS ? matrices[0] : matrices[MATRICES - 1], row, batch, chain);
    Totals totals;
    UNROLL(share, DIV_UP(TOKENS, SHARED_TOKENS)) {
        if (share > 0) barrier(); else barrier_among(SUBGROUP);
        UNROLL(t, FRAGMENTS) UNROLL(strip, STRIPS) if (t * N / SHARED_TOKENS == share) {
            uint at = t * N % SHARED_TOKENS * SUMS_STRIDE + strip * M / 4;
            Sum sums = Sum(0.0);
            UNROLL(e, ELEMENTS) sums[e] = chain[t][strip][e];
            coopMatStore(sums, stage[gl_SubgroupID], at * UNITS, SUMS_STRIDE * UNITS, BY_COLUMNS);
        }
        barrier();
        UNROLL(pass, PASSES) UNROLL(m, MATRICES) {
            if (pass * ALL_TEAMS / SHARED_TOKENS == share) totals.of[pass][m] = joined(m, own_token(pass));
        }
    }
    return totals;
}
