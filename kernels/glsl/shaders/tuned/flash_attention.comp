// Attention for one head of a tile of consecutive prompt rows, on matrix units. A subgroup owns M
// of the rows, and the workgroup shares KEYS positions of K, and then of V, in shared memory.
//
// Positions are taken in order from 0, KEYS at a time, with a running softmax for each row. Those
// past a row get a weight of exactly 0 and leave its sums as they were, so a row's bits do not
// depend on which rows share its tile.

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

#define UNITS (KEYS * HEAD_DIM / 16)
#define OWN_UNITS DIV_UP(UNITS, THREADS)
// Rows are padded by 16 bytes, which spreads a matrix load over every bank.
#define KEY_STRIDE (HEAD_DIM / 8 + 1)
#define VALUE_STRIDE (KEYS / 8 + 1)
#define SCORE_STRIDE (KEYS / 4 + 1)
// The lanes that share a row, and the scores that each takes, in fours.
#define SHARERS (SUBGROUP / M)
#define OWN_QUADS (KEYS / 4 / SHARERS)

shared uvec4 cached[max(KEYS * KEY_STRIDE, HEAD_DIM * VALUE_STRIDE)];
// A row's scores. Later its weights as f16, followed by its factor, N times over.
shared uvec4 scores[SUBGROUPS * M * SCORE_STRIDE];

uint own_unit(uint i) { return min(i * THREADS + thread(), UNITS - 1); }
bool has_unit(uint i) { return UNITS % THREADS == 0 || i * THREADS + thread() < UNITS; }

void store_unit(uint at, Unit unit) {
    cached[at] = unit.halves[0];
    cached[at + 1] = unit.halves[1];
}

void main() {
    // The last tiles have the most to do, so they start first.
    uvec2 tile = p.tiles.at[gl_NumWorkGroups.y - 1 - gl_WorkGroupID.y];
    Row first = p.step_rows.at[tile.x];
    uint end = first.position + tile.y;
    uint head = gl_WorkGroupID.x;
    uint kv_head = head / (HEADS / KV_HEADS);
    uint top = gl_SubgroupID * M;
    uint own_row = top + gl_SubgroupInvocationID % M;
    uint sharer = gl_SubgroupInvocationID / M;
    uint position = first.position + own_row;
    uint own_scores = own_row * SCORE_STRIDE;

    Left queries[HEAD_DIM / K];
    REPEAT(k, HEAD_DIM / K) {
        coopMatLoad(queries[k], p.q.at, (((tile.x + top) * HEADS + head) * HEAD_DIM + k * K) / 8, HEADS * HEAD_DIM / 8, BY_ROWS);
    }
    Sum sums[HEAD_DIM / N];
    REPEAT(j, HEAD_DIM / N) sums[j] = Sum(0.0);
    float best = LOWEST;
    precise float total = 0.0;

    Unit units[OWN_UNITS];
    uint page = p.tables.at[first.table];
    REPEAT(i, OWN_UNITS) units[i] = fetch_unit(p.keys, key_unit(page, kv_head, own_unit(i) % KEYS, own_unit(i) / KEYS));

    [[dont_unroll]] for (uint start = 0; start < end; start += KEYS) {
        uint next = min(start + KEYS, (end - 1) / KEYS * KEYS);
        uint next_page = p.tables.at[first.table + next / PAGE];
        bool has_work = top < tile.y && start < first.position + top + M;

        barrier();
        REPEAT(i, OWN_UNITS) if (has_unit(i)) {
            store_unit(own_unit(i) % KEYS * KEY_STRIDE + own_unit(i) / KEYS * 2, units[i]);
        }
        REPEAT(i, OWN_UNITS) units[i] = fetch_unit(p.values, value_unit(page, kv_head, start % PAGE / 16, 0) + own_unit(i));
        barrier();

        if (has_work) {
            Sum products[KEYS / N];
            REPEAT(j, KEYS / N) products[j] = Sum(0.0);
            REPEAT(k, HEAD_DIM / K) REPEAT(j, KEYS / N) {
                Right keys;
                coopMatLoad(keys, cached, j * N * KEY_STRIDE + k * K / 8, KEY_STRIDE, BY_COLUMNS);
                products[j] = coopMatMulAdd(queries[k], keys, products[j]);
            }
            REPEAT(j, KEYS / N) coopMatStore(products[j], scores, top * SCORE_STRIDE + j * N / 4, SCORE_STRIDE, BY_ROWS);
            barrier_among(SUBGROUP);

            vec4 own[OWN_QUADS];
            REPEAT(i, OWN_QUADS) own[i] = uintBitsToFloat(scores[own_scores + sharer * OWN_QUADS + i]);
            if (start + KEYS > first.position + top) REPEAT(i, OWN_QUADS) {
                uvec4 keys = start + (sharer * OWN_QUADS + i) * 4 + uvec4(0, 1, 2, 3);
                own[i] = mix(own[i], vec4(LOWEST), greaterThan(keys, uvec4(position)));
            }
            vec4 largest = vec4(best);
            REPEAT(i, OWN_QUADS) largest = max(largest, own[i]);
            float next_best = max(max(largest.x, largest.y), max(largest.z, largest.w));
            [[unroll]] for (uint bit = M; bit < SUBGROUP; bit *= 2) next_best = max(next_best, subgroupShuffleXor(next_best, bit));
            precise float shrink = next_best == best ? 1.0 : exp2((best - next_best) * SCORE_SCALE);
            precise float shift = -next_best * SCORE_SCALE;
            best = next_best;

            precise vec4 added = vec4(0);
            REPEAT(i, OWN_QUADS) added += own[i] = exp2(fma(own[i], vec4(SCORE_SCALE), vec4(shift)));
            total = total * shrink + ((added.x + added.y) + (added.z + added.w));
            barrier_among(SUBGROUP);
            REPEAT(i, OWN_QUADS / 2) {
                vec4 a = own[2 * i], b = own[2 * i + 1];
                scores[own_scores + sharer * OWN_QUADS / 2 + i] =
                    uvec4(packHalf2x16(a.xy), packHalf2x16(a.zw), packHalf2x16(b.xy), packHalf2x16(b.zw));
            }
            // Multiplying by 1 changes nothing, so skipping it changes no bit.
            if (subgroupAny(shrink != 1.0)) {
                REPEAT(i, DIV_UP(N / 4, SHARERS)) {
                    scores[own_scores + KEYS / 8 + min(i * SHARERS + sharer, N / 4 - 1)] = uvec4(floatBitsToUint(shrink));
                }
                barrier_among(SUBGROUP);
                Sum factors;
                coopMatLoad(factors, scores, top * SCORE_STRIDE + KEYS / 8, SCORE_STRIDE, BY_ROWS);
                REPEAT(j, HEAD_DIM / N) sums[j] = sums[j] * factors;
            }
        }

        barrier();
        if (start + KEYS > end) REPEAT(i, OWN_UNITS) {
            units[i] = first_values(units[i], int(end - start) - int(own_unit(i) / HEAD_DIM * 16));
        }
        REPEAT(i, OWN_UNITS) if (has_unit(i)) {
            store_unit(own_unit(i) % HEAD_DIM * VALUE_STRIDE + own_unit(i) / HEAD_DIM * 2, units[i]);
        }
        page = next_page;
        REPEAT(i, OWN_UNITS) {
            units[i] = fetch_unit(p.keys, key_unit(page, kv_head, next % PAGE + own_unit(i) % KEYS, own_unit(i) / KEYS));
        }
        barrier();

        if (has_work) REPEAT(k, KEYS / K) {
            Left weights;
            coopMatLoad(weights, scores, top * SCORE_STRIDE + k * K / 8, SCORE_STRIDE, BY_ROWS);
            REPEAT(j, HEAD_DIM / N) {
                Right values;
                coopMatLoad(values, cached, j * N * VALUE_STRIDE + k * K / 8, VALUE_STRIDE, BY_COLUMNS);
                sums[j] = coopMatMulAdd(weights, values, sums[j]);
            }
        }
    }

    [[unroll]] for (uint bit = M; bit < SUBGROUP; bit *= 2) total += subgroupShuffleXor(total, bit);
    float inverse = 1.0 / total;
    // The results leave through the scores' memory, 32 dimensions at a time.
    REPEAT(piece, HEAD_DIM / 32) {
        barrier_among(SUBGROUP);
        REPEAT(j, 32 / N) coopMatStore(sums[piece * 32 / N + j], scores, top * SCORE_STRIDE + j * N / 4, SCORE_STRIDE, BY_ROWS);
        barrier_among(SUBGROUP);
        if (own_row < tile.y) REPEAT(i, 8 / SHARERS) {
            uint quad = sharer * (8 / SHARERS) + i;
            vec4 value = uintBitsToFloat(scores[own_scores + quad]) * inverse;
            uint target = ((tile.x + own_row) * HEADS + head) * (HEAD_DIM / 4) + piece * 8 + quad;
            if (EMIT_FLOATS == 1) p.out_floats.at[target] = floatBitsToUint(value);
            if (EMIT_HALVES == 1) p.out_halves.at[target] = uvec2(to_halves(value.xy), to_halves(value.zw));
        }
    }
}
