// A product for many rows: a workgroup makes TILE_ROWS × TILE_COLUMNS outputs on matrix units.
//
// DEPTH inputs at a time, weights are dequantised to f16 into shared memory beside the activations,
// while the next are on their way from memory. Every output sums along the whole row in steps of K,
// in sequence, whatever the tile's shape: so the shape can follow the batch and change no bit.
//
// The grid's y runs over up to three matrices of one type in turn. With GATED there are two, and a tile holds
// eight rows of the gate and eight of the up product by turns. With GROUPED the grid's x is a group
// of rows that chose one expert.

#include "matrices.glsl"

layout(push_constant) uniform Parameters {
    Vectors in_halves;
    Vectors weights0, weights1, weights2;
    Vectors bias0, bias1, bias2;
    OutVectors result0, result1, result2;
    OutPairs out_halves;
    Vectors groups;
    Words order;
    uint rows;
} p;

#define IQ4_AS_HALVES
#include "weights.glsl"

#define BLOCKS (IN_WIDTH / 32)
#define STEPS DIV_UP(IN_WIDTH, DEPTH)
// A row of a tile is padded by 16 bytes, which spreads a matrix load over every bank.
#define STRIDE (DEPTH / 8 + 1)
#define OUT_STRIDE (SUBGROUP_COLUMNS / 4 + 1)
#define INPUTS_AT (TILE_COLUMNS * STRIDE)
#define OWN_WEIGHTS DIV_UP(TILE_COLUMNS * DEPTH / 32, THREADS)
#define OWN_INPUTS DIV_UP(TILE_ROWS * DEPTH / 8, THREADS)
#define DOWN (SUBGROUP_ROWS / M)
#define ACROSS (SUBGROUP_COLUMNS / N)
#define TILE_OUTPUTS (TILE_COLUMNS / (1 + GATED))
#define BY_SEGMENT(segment, name) (segment == 0 ? name##0 : segment == 1 ? name##1 : name##2)
// Runs `statement` with `f` as the format of the gate (0) or the up product (1): a constant there.
#define WITH_FORMAT(matrix, statement) \
    if (FORMAT1.kind != FORMAT0.kind && matrix == 1) { const Format f = FORMAT1; statement; } \
    else { const Format f = FORMAT0; statement; }

shared uvec4 tile[max((TILE_COLUMNS + TILE_ROWS) * STRIDE, SUBGROUPS * M * OUT_STRIDE)];

// This workgroup's share of the product.
uint segment, first_column, width, matrix, first_row, row_count;

uint output_row(uint row) {
    uint place = first_row + min(row, row_count - 1);
    return GROUPED == 1 ? p.order.at[place] : place;
}

// One of the blocks of weights that this thread brings in at each step.
struct Errand {
    bool live;
    uint segment;
    uint row;
    uint block;
    uint at;
};

Errand errand(uint i) {
    uint number = i * THREADS + thread();
    uint own = number % TILE_OUTPUTS;
    uint side = number % TILE_COLUMNS / TILE_OUTPUTS;
    uint column = GATED == 1 ? own / 8 * 16 + side * 8 + own % 8 : own;
    Errand e;
    e.live = TILE_COLUMNS * DEPTH / 32 % THREADS == 0 || number < TILE_COLUMNS * DEPTH / 32;
    e.segment = GATED == 1 ? side : segment;
    e.row = matrix * width + min(first_column + own, width - 1);
    e.block = number / TILE_COLUMNS;
    e.at = column * STRIDE + e.block * 4;
    return e;
}

void store_weights(Format f, Stored s, uint at, bool past_end) {
    uint pairs[16];
    if (f.kind == F16) {
        UNROLL(j, 16) pairs[j] = s.vectors[j / 4][j % 4];
    } else if (is_float(f)) {
        UNROLL(j, 16) pairs[j] = packHalf2x16(j % 2 == 0 ? unpack_floats(f, s, j / 2).xy : unpack_floats(f, s, j / 2).zw);
#if IQ4_COPIES > 0
    } else if (is_iq4(f)) {
        f16vec2 scale = f16vec2(unpack(f, s).scale.x);
        UNROLL(j, 16) {
            precise f16vec2 weights = unpackFloat2x16(iq4_pair(s.vectors[0][j / 4], j % 4)) * scale;
            pairs[j] = packFloat2x16(weights);
        }
#endif
    } else {
        // A byte set into the mantissa of 1024.0 is 1024 plus that byte, with no conversion.
        Block b = unpack(f, s);
        uint bias = has_signed_codes(f) ? 0x64806480u : 0x64006400u;
        float16_t zero = float16_t(1024 + (has_signed_codes(f) ? 128 : f.zero));
        UNROLL(j, 16) {
            precise f16vec2 levels = unpackFloat2x16((b.codes[j / 2] >> j % 2 * 8 & 0x00ff00ffu) ^ bias) - zero;
            precise f16vec2 weights = f.group_bytes == 4
                ? fma(levels, f16vec2(b.scale[j / 8]), f16vec2(-b.minimum[j / 8]))
                : levels * f16vec2(b.scale[j / 8]);
            pairs[j] = packFloat2x16(weights);
        }
    }
    UNROLL(j, 4) {
        tile[at + j] = past_end ? uvec4(0) : uvec4(pairs[4 * j], pairs[4 * j + 1], pairs[4 * j + 2], pairs[4 * j + 3]);
    }
}

// What this thread has fetched for the next step, and where its input rows start.
Stored stored[OWN_WEIGHTS];
uvec4 inputs[OWN_INPUTS];
uint sources[OWN_INPUTS];

void fetch_step(uint step) {
    REPEAT(i, OWN_WEIGHTS) {
        Errand e = errand(i);
        uint block = min(step * (DEPTH / 32) + e.block, BLOCKS - 1);
        Vectors weights = BY_SEGMENT(e.segment, p.weights);
        if (e.live) { WITH_FORMAT(e.segment, stored[i] = fetch(f, weights, e.row / 32, e.row % 32, block)) }
    }
    uint chunk = min(step * (DEPTH / 8) + thread() % (DEPTH / 8), IN_WIDTH / 8 - 1);
    REPEAT(i, OWN_INPUTS) inputs[i] = p.in_halves.at[sources[i] + chunk];
}

void store_step(uint step) {
    REPEAT(i, OWN_WEIGHTS) {
        Errand e = errand(i);
        bool past_end = IN_WIDTH % DEPTH != 0 && step * (DEPTH / 32) + e.block >= BLOCKS;
        if (e.live) { WITH_FORMAT(e.segment, store_weights(f, stored[i], e.at, past_end)) }
    }
    REPEAT(i, OWN_INPUTS) {
        uint row = (i * THREADS + thread()) / (DEPTH / 8);
        if (TILE_ROWS * DEPTH / 8 % THREADS == 0 || row < TILE_ROWS) {
            tile[INPUTS_AT + row * STRIDE + thread() % (DEPTH / 8)] = inputs[i];
        }
    }
}

// Writes M rows of this subgroup's outputs, which lie in shared memory from `at`.
void write_outputs(uint at, uint top, uint left) {
    const uint quads = SUBGROUP_COLUMNS / 4 / (1 + GATED);
    REPEAT(i, DIV_UP(M * quads, SUBGROUP)) {
        uint number = i * SUBGROUP + gl_SubgroupInvocationID;
        uint row = number / quads, quad = number % quads;
        uint column = first_column + left / (1 + GATED) + quad * 4;
        if (row >= M || top + row >= row_count || column >= width) continue;
        uint target = (output_row(top + row) * width + column) / 4;
#if GATED
        uint source = at + row * OUT_STRIDE + quad / 2 * 4 + quad % 2;
        vec4 value;
        UNROLL(j, 4) value[j] = swiglu(uintBitsToFloat(tile[source][j]), uintBitsToFloat(tile[source + 2][j]));
#else
        precise vec4 value = uintBitsToFloat(tile[at + row * OUT_STRIDE + quad]);
        if (BY_SEGMENT(segment, BIAS) == 1) value += uintBitsToFloat(BY_SEGMENT(segment, p.bias).at[column / 4]);
#endif
        OutVectors result = BY_SEGMENT(segment, p.result);
        if (ADDS == 1) value += uintBitsToFloat(result.at[target]);
        if (EMIT_FLOATS == 1) result.at[target] = floatBitsToUint(value);
        if (EMIT_HALVES == 1) p.out_halves.at[target] = uvec2(to_halves(value.xy), to_halves(value.zw));
    }
}

void main() {
    const uint tiles0 = DIV_UP(WIDTH0, TILE_OUTPUTS), tiles1 = DIV_UP(WIDTH1, TILE_OUTPUTS);
    uint y = gl_WorkGroupID.y;
    segment = WIDTH1 == 0 || y < tiles0 ? 0 : y < tiles0 + tiles1 ? 1 : 2;
    first_column = (y - (segment > 0 ? tiles0 : 0) - (segment > 1 ? tiles1 : 0)) * TILE_OUTPUTS;
    width = BY_SEGMENT(segment, WIDTH);
#if GROUPED
    uvec4 group = p.groups.at[gl_WorkGroupID.x];
    if (group.z == 0) return;
    matrix = group.x;
    first_row = group.y;
    row_count = group.z;
#else
    matrix = 0;
    first_row = gl_WorkGroupID.x * TILE_ROWS;
    row_count = min(p.rows - first_row, TILE_ROWS);
#endif
    uint top = gl_SubgroupID / (TILE_COLUMNS / SUBGROUP_COLUMNS) * SUBGROUP_ROWS;
    uint left = gl_SubgroupID % (TILE_COLUMNS / SUBGROUP_COLUMNS) * SUBGROUP_COLUMNS;

    REPEAT(i, OWN_INPUTS) {
        uint row = (i * THREADS + thread()) / (DEPTH / 8);
        sources[i] = output_row(row) / PAIRS_PER_INPUT * (IN_WIDTH / 8);
    }
    fetch_step(0);
    fill_tables();

    Sum sums[DOWN][ACROSS];
    REPEAT(i, DOWN) REPEAT(j, ACROSS) sums[i][j] = Sum(0.0);
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        barrier();
        store_step(step);
        // Past the last step this fetches again what it has, which is quicker than a branch.
        fetch_step(step + 1);
        barrier();
        REPEAT(k, DEPTH / K) {
            Left rows[DOWN];
            REPEAT(i, DOWN) coopMatLoad(rows[i], tile, INPUTS_AT + (top + i * M) * STRIDE + k * K / 8, STRIDE, BY_ROWS);
            REPEAT(j, ACROSS) {
                Right columns;
                coopMatLoad(columns, tile, (left + j * N) * STRIDE + k * K / 8, STRIDE, BY_COLUMNS);
                REPEAT(i, DOWN) sums[i][j] = coopMatMulAdd(rows[i], columns, sums[i][j]);
            }
        }
    }

    barrier();
    uint at = gl_SubgroupID * M * OUT_STRIDE;
    REPEAT(i, DOWN) {
        REPEAT(j, ACROSS) coopMatStore(sums[i][j], tile, at + j * N / 4, OUT_STRIDE, BY_ROWS);
        barrier_among(SUBGROUP);
        write_outputs(at, top + i * M, left);
        barrier_among(SUBGROUP);
    }
}
