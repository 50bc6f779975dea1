// Attention for one head of a tile of consecutive prompt rows, on matrix units. A subgroup owns M
// of the rows, and the workgroup shares KEYS positions of K and of V in shared memory: SIDE_BY_SIDE
// where there is room, or else in turn.
//
// Positions are taken in order from 0, KEYS at a time. A weight is 2 to the power of its score plus
// its row's shift. The shift follows the row's best score, but only once a weight would pass
// 2^SLACK. That is rare, so scores mostly become weights where they lie, in their matrices.
//
// Positions past a row get a weight of exactly 0, and a shift moves for its own row's scores alone.
// So a row's bits do not depend on which rows share its tile.

#include "matrices.glsl"

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Pairs tiles; // The first row, and the number of rows.
    Words tables;
    Vectors q;
    Vectors keys, values;
    OutVectors out_floats;
    OutPairs out_halves;
} p;

#include "cache.glsl"

const float SLACK = 8.0;

#define UNITS (KEYS * HEAD_DIM / 16)
#define OWN_UNITS DIV_UP(UNITS, THREADS)
// Rows are padded by 16 bytes, which spreads a matrix load over every bank.
#define KEY_STRIDE (HEAD_DIM / 8 + 1)
#define VALUE_STRIDE (KEYS / 8 + 1)
#define VALUES_AT (SIDE_BY_SIDE * KEYS * KEY_STRIDE)
// The lanes that share a row.
#define SHARERS (SUBGROUP / M)
#define EACH(e) UNROLL(e, shifts.length())

shared uvec4 cached[max(KEYS * KEY_STRIDE, VALUES_AT + HEAD_DIM * VALUE_STRIDE)];
// 128 bytes for each row, through which a subgroup's lanes and its matrices pass things.
shared uvec4 passed[SUBGROUPS * M * ROW_STRIDE];

Unit units[OWN_UNITS];
Sum scores[KEYS / N], sums[HEAD_DIM / N];
// Every column of `shifts` is the same. The columns of `totals` add up to the sum of the weights.
Sum shifts, totals;
float own_shift;

uint own_unit(uint i) { return min(i * THREADS + thread(), UNITS - 1); }
bool has_unit(uint i) { return UNITS % THREADS == 0 || i * THREADS + thread() < UNITS; }
uint top() { return gl_SubgroupID * M; }
uint own_row() { return top() + gl_SubgroupInvocationID % M; }
uint sharer() { return gl_SubgroupInvocationID / M; }
uint kv_head() { return gl_WorkGroupID.x / (HEADS / KV_HEADS); }

void fetch_keys(uint page, uint start) {
    REPEAT(i, OWN_UNITS) {
        units[i] = fetch_unit(p.keys, key_unit(page, kv_head(), start % PAGE + own_unit(i) % KEYS, own_unit(i) / KEYS));
    }
}

void fetch_values(uint page, uint start) {
    REPEAT(i, OWN_UNITS) units[i] = fetch_unit(p.values, value_unit(page, kv_head(), start % PAGE / 16, 0) + own_unit(i));
}

void store_unit(uint at, Unit unit) {
    cached[at] = unit.halves[0];
    cached[at + 1] = unit.halves[1];
}

void store_keys() {
    REPEAT(i, OWN_UNITS) if (has_unit(i)) store_unit(own_unit(i) % KEYS * KEY_STRIDE + own_unit(i) / KEYS * 2, units[i]);
}

void store_values(uint count) {
    if (count < KEYS) REPEAT(i, OWN_UNITS) units[i] = first_values(units[i], int(count) - int(own_unit(i) / HEAD_DIM * 16));
    REPEAT(i, OWN_UNITS) if (has_unit(i)) {
        store_unit(VALUES_AT + own_unit(i) % HEAD_DIM * VALUE_STRIDE + own_unit(i) / HEAD_DIM * 2, units[i]);
    }
}

// The matrix in which each lane's row starts at `value` and rises by `slope` from column to column.
Sum spread(float value, float slope) {
    barrier_among(SUBGROUP);
    REPEAT(i, DIV_UP(N / 4, SHARERS)) {
        uint quad = min(i * SHARERS + sharer(), N / 4 - 1);
        passed[own_row() * ROW_STRIDE + quad] = floatBitsToUint(value + slope * vec4(4 * quad + uvec4(0, 1, 2, 3)));
    }
    barrier_among(SUBGROUP);
    Sum matrix;
    coopMatLoad(matrix, passed, top() * ROW_STRIDE, ROW_STRIDE, BY_ROWS);
    return matrix;
}

// Lets each lane read its row of `matrix` from `passed`.
void gather(Sum matrix) {
    barrier_among(SUBGROUP);
    coopMatStore(matrix, passed, top() * ROW_STRIDE, ROW_STRIDE, BY_ROWS);
    barrier_among(SUBGROUP);
}

vec4 own_quad(uint quad) { return uintBitsToFloat(passed[own_row() * ROW_STRIDE + quad]); }

float power(float score, float shift) {
    precise float result = fma(score, SCORE_SCALE, shift);
    return result;
}

// Each lane's row sees up to its key number `last` of these scores.
void hide_later_keys(int last) {
    Sum beyond = spread(float(-last), 1.0);
    REPEAT(j, KEYS / N) EACH(e) scores[j][e] = beyond[e] + float(j * N) > 0.0 ? LOWEST : scores[j][e];
}

void follow_best_scores() {
    Sum best = scores[0];
    REPEAT(j, KEYS / N) EACH(e) best[e] = max(best[e], scores[j][e]);
    bool passes = false;
    EACH(e) passes = passes || power(best[e], shifts[e]) > SLACK;
    if (!subgroupAny(passes)) return;

    gather(best);
    vec4 four = own_quad(0);
    REPEAT(quad, N / 4) four = max(four, own_quad(quad));
    float own_best = max(max(four.x, four.y), max(four.z, four.w));
    precise float shift = power(own_best, own_shift) > SLACK ? -own_best * SCORE_SCALE : own_shift;
    // Multiplying the other rows by 1 changes no bit.
    Sum factors = spread(shift == own_shift ? 1.0 : exp2(shift - own_shift), 0.0);
    shifts = spread(own_shift = shift, 0.0);
    totals = totals * factors;
    REPEAT(j, HEAD_DIM / N) sums[j] = sums[j] * factors;
}

// Leaves the weights in `passed`, as f16.
void weigh() {
    barrier_among(SUBGROUP);
    REPEAT(j, KEYS / N) {
        EACH(e) scores[j][e] = exp2(power(scores[j][e], shifts[e]));
        totals = totals + scores[j];
        coopMatStore(HalfSum(scores[j]), passed, top() * ROW_STRIDE + j * N / 8, ROW_STRIDE, BY_ROWS);
    }
}

// The results leave 32 dimensions at a time.
void write_results(uvec2 tile) {
    gather(totals);
    precise vec4 four = vec4(0);
    REPEAT(quad, N / 4) four += own_quad(quad);
    precise float inverse = 1.0 / ((four.x + four.y) + (four.z + four.w));
    REPEAT(piece, HEAD_DIM / 32) {
        barrier_among(SUBGROUP);
        REPEAT(j, 32 / N) coopMatStore(sums[piece * 32 / N + j], passed, top() * ROW_STRIDE + j * N / 4, ROW_STRIDE, BY_ROWS);
        barrier_among(SUBGROUP);
        if (own_row() < tile.y) REPEAT(i, 8 / SHARERS) {
            uint quad = sharer() * (8 / SHARERS) + i;
            vec4 value = own_quad(quad) * inverse;
            uint target = ((tile.x + own_row()) * HEADS + gl_WorkGroupID.x) * (HEAD_DIM / 4) + piece * 8 + quad;
            if (EMIT_FLOATS == 1) p.out_floats.at[target] = floatBitsToUint(value);
            if (EMIT_HALVES == 1) p.out_halves.at[target] = uvec2(to_halves(value.xy), to_halves(value.zw));
        }
    }
}

void main() {
    // The last tiles have the most to do, so they start first.
    uvec2 tile = p.tiles.at[gl_NumWorkGroups.y - 1 - gl_WorkGroupID.y];
    Row first = p.step_rows.at[tile.x];
    uint end = first.position + tile.y;

    Left queries[HEAD_DIM / K];
    REPEAT(k, HEAD_DIM / K) {
        uint at = ((tile.x + top()) * HEADS + gl_WorkGroupID.x) * HEAD_DIM + k * K;
        coopMatLoad(queries[k], p.q.at, at / 8, HEADS * HEAD_DIM / 8, BY_ROWS);
    }
    REPEAT(j, HEAD_DIM / N) sums[j] = Sum(0.0);
    totals = Sum(0.0);
    shifts = Sum(own_shift = -LOWEST);

    uint page = p.tables.at[first.table];
    fetch_keys(page, 0);
    store_keys();
    fetch_values(page, 0);

    [[dont_unroll]] for (uint start = 0; start < end; start += KEYS) {
        uint next = min(start + KEYS, (end - 1) / KEYS * KEYS);
        page = p.tables.at[first.table + next / PAGE];

        barrier();
        if (SIDE_BY_SIDE == 1) {
            store_values(end - start);
            fetch_keys(page, next);
        }
        // A subgroup with no row here does the work too: a branch around it was 5% slower.
        REPEAT(j, KEYS / N) scores[j] = Sum(0.0);
        REPEAT(k, HEAD_DIM / K) REPEAT(j, KEYS / N) {
            Right keys;
            coopMatLoad(keys, cached, j * N * KEY_STRIDE + k * K / 8, KEY_STRIDE, BY_COLUMNS);
            scores[j] = coopMatMulAdd(queries[k], keys, scores[j]);
        }
        if (start + KEYS > first.position + top()) hide_later_keys(int(first.position + own_row() - start));
        follow_best_scores();
        weigh();

        barrier();
        if (SIDE_BY_SIDE == 1) {
            store_keys();
            fetch_values(page, next);
        } else {
            store_values(end - start);
            fetch_keys(page, next);
            barrier();
        }
        REPEAT(k, KEYS / K) {
            Left weights;
            coopMatLoad(weights, passed, top() * ROW_STRIDE + k * K / 8, ROW_STRIDE, BY_ROWS);
            REPEAT(j, HEAD_DIM / N) {
                Right values;
                coopMatLoad(values, cached, VALUES_AT + j * N * VALUE_STRIDE + k * K / 8, VALUE_STRIDE, BY_COLUMNS);
                sums[j] = coopMatMulAdd(weights, values, sums[j]);
            }
        }
        if (SIDE_BY_SIDE == 0) {
            barrier();
            store_keys();
            fetch_values(page, next);
        }
    }
    write_results(tile);
}
