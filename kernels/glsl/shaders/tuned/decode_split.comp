// Attention for one row, over one split of the cache, for GROUP query heads that share a KV head.
//
// Split s takes pages s, s + SPLITS, s + 2 SPLITS and so on. So splits are anchored at position 0,
// there are never more than SPLITS partial results, and work grows a page at a time with no depth
// at which the kernel changes. merge.comp joins them in a dispatch of its own: workgroups never
// wait for each other. With one split there is nothing to join, and this writes the result.
//
// For each page, a thread scores units of K against every head; 32 threads turn one head's scores
// into weights; and a thread sums units of V for every head. Each sum is in a fixed sequence.
//
// With ROTATES the queries arrive raw. With STORES so do this row's K and V: the workgroup whose
// split holds the row stores them, and patches the same f16 bits into the page that it fetched.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Words tables;
    Pairs frequencies;
    Floats q, k, v;
    Floats q_norm, k_norm;
    Vectors cached_keys, cached_values;
    OutShorts keys, values;
    OutFloats sums;
    OutPairs totals; // The best score, and the sum of the weights under it.
} p;

#include "lanes.glsl"
#include "rope.glsl"
#include "cache.glsl"
#include "head.glsl"

#define OWN_UNITS DIV_UP(PAGE_UNITS, THREADS)
#define SCORERS (THREADS / PAGE)
#define SLICES (PAGE / 16)

shared vec4 queries[GROUP][HEAD_DIM / 4];
shared vec4 weights[GROUP][PAGE / 4];
shared float shrinks[GROUP];
// Each scorer's part of the scores, and at the end each slice's part of the sums.
shared float parts[GROUP * max(THREADS, SLICES * HEAD_DIM)];
#if STORES
shared uint fresh[HEAD_DIM]; // K in the low half and V in the high.
#endif

uint own_unit(uint i) { return min(thread() + i * THREADS, PAGE_UNITS - 1); }
bool has_unit(uint i) { return PAGE_UNITS % THREADS == 0 || thread() + i * THREADS < PAGE_UNITS; }

vec4 quarter(Unit unit, uint j) {
    uvec2 pairs = j % 2 == 0 ? unit.halves[j / 2].xy : unit.halves[j / 2].zw;
    return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
}

float add_products(vec4 a, vec4 b, float sum) {
    precise float result = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
    return result;
}

struct Page {
    Unit keys[OWN_UNITS];
    Unit values[OWN_UNITS];
};

Page fetch_page(Row row, uint kv_head, uint index) {
    uint start = key_unit(p.tables.at[row.table + index], kv_head, 0, 0);
    Page page;
    REPEAT(i, OWN_UNITS) page.keys[i] = fetch_unit(p.cached_keys, start + own_unit(i));
    REPEAT(i, OWN_UNITS) page.values[i] = fetch_unit(p.cached_values, start + own_unit(i));
    return page;
}

#if STORES
void patch_page(inout Page page, uint offset) {
    REPEAT(i, OWN_UNITS) {
        uint unit = own_unit(i);
        if (unit % PAGE == offset) REPEAT(j, 8) {
            uint at = unit / PAGE * 16 + 2 * j;
            page.keys[i].halves[j / 4][j % 4] = fresh[at] & 0xffffu | fresh[at + 1] << 16;
        }
        uint value = fresh[unit % HEAD_DIM] >> 16;
        REPEAT(j, 8) if (unit / HEAD_DIM * 8 + j == offset / 2) {
            uint word = page.values[i].halves[j / 4][j % 4];
            page.values[i].halves[j / 4][j % 4] = offset % 2 == 0 ? value : word & 0xffffu | value << 16;
        }
    }
}
#endif

void main() {
    uint split = gl_WorkGroupID.x;
    uint first_head = gl_WorkGroupID.y * GROUP;
    uint kv_head = first_head / (HEADS / KV_HEADS);
    uint lane = thread() % 32;
    uint team = thread() / 32;
    uint own_head = min(team, GROUP - 1);
    uint head_at = gl_WorkGroupID.z * HEADS + first_head;

    Row row = p.step_rows.at[gl_WorkGroupID.z];
    Head query = fetch_head(p.q, head_at + own_head);
#if STORES
    Head key = fetch_head(p.k, gl_WorkGroupID.z * KV_HEADS + kv_head);
    Head value = fetch_head(p.v, gl_WorkGroupID.z * KV_HEADS + kv_head);
#endif
    uint last = row.position / PAGE;
    if (split > last) return;
    Page page = fetch_page(row, kv_head, split);

    if (TAKES_PART(team < GROUP)) {
        if (ROTATES == 1) query = prepare(query, p.q_norm, Q_EPSILON, row.position);
        REPEAT(i, LANE_PAIRS) if (team < GROUP && has_pair(i)) UNROLL(j, 2) {
            uint column = pair_columns(own_pair(i))[j];
            precise float scaled = query.pairs[i][j] * SCORE_SCALE;
            queries[team][column / 4][column % 4] = scaled;
        }
    }
#if STORES
    const uint storer = THREADS / 32 - 1;
    if (split == last % SPLITS && TAKES_PART(team == storer)) {
        key = prepare(key, p.k_norm, K_EPSILON, row.position);
        if (team == storer) {
            store_in_cache(row, kv_head, key, value);
            REPEAT(i, LANE_PAIRS) if (has_pair(i)) REPEAT(j, 2) {
                fresh[pair_columns(own_pair(i))[j]] = to_halves(vec2(key.pairs[i][j], value.pairs[i][j]));
            }
        }
    }
#endif
    barrier();

    float best = LOWEST;
    precise float total = 0.0;
    precise float sums[OWN_UNITS][GROUP];
    REPEAT(i, OWN_UNITS) REPEAT(g, GROUP) sums[i][g] = 0.0;
    for (uint index = split;;) {
        if (index == last) {
#if STORES
            patch_page(page, row.position % PAGE);
#endif
            REPEAT(i, OWN_UNITS) {
                int count = int(row.position % PAGE + 1) - int(own_unit(i) / HEAD_DIM * 16);
                page.values[i] = first_values(page.values[i], count);
            }
        }

        float scores[GROUP];
        REPEAT(g, GROUP) scores[g] = 0.0;
        REPEAT(i, OWN_UNITS) if (has_unit(i)) REPEAT(j, 4) {
            vec4 k = quarter(page.keys[i], j);
            REPEAT(g, GROUP) scores[g] = add_products(queries[g][own_unit(i) / PAGE * 4 + j], k, scores[g]);
        }
        REPEAT(g, GROUP) parts[g * THREADS + thread()] = scores[g];
        barrier();

        if (TAKES_PART(team < GROUP)) {
            precise vec2 score = vec2(0);
            REPEAT(j, 2) {
                REPEAT(s, SCORERS) score[j] += parts[own_head * THREADS + s * PAGE + 32 * j + lane];
                if (index * PAGE + 32 * j + lane > row.position) score[j] = LOWEST;
            }
            float next = max(best, max_across(max(score.x, score.y), 32));
            precise float shrink = exp2(best - next);
            precise vec2 weight = exp2(score - next);
            best = next;
            total = total * shrink + (weight.x + weight.y);
            if (team < GROUP) {
                UNROLL(j, 2) weights[team][8 * j + lane / 4][lane % 4] = weight[j];
                if (lane == 0) shrinks[team] = shrink;
            }
        }
        barrier();

        REPEAT(i, OWN_UNITS) {
            REPEAT(g, GROUP) sums[i][g] *= shrinks[g];
            REPEAT(j, 4) {
                vec4 v = quarter(page.values[i], j);
                REPEAT(g, GROUP) sums[i][g] = add_products(weights[g][own_unit(i) / HEAD_DIM * 4 + j], v, sums[i][g]);
            }
        }
        index += SPLITS;
        if (index > last) break;
        page = fetch_page(row, kv_head, index);
    }

    REPEAT(i, OWN_UNITS) if (has_unit(i)) REPEAT(g, GROUP) parts[g * PAGE_UNITS + own_unit(i)] = sums[i][g];
    if (TAKES_PART(team < GROUP)) total = sum_across(total, 32);
#if SPLITS == 1
    barrier();
    if (team < GROUP && lane == 0) shrinks[team] = 1.0 / total;
#else
    if (team < GROUP && lane == 0) {
        p.totals.at[(head_at + team) * SPLITS + split] = floatBitsToUint(vec2(best, total));
    }
#endif
    barrier();
    REPEAT(i, DIV_UP(GROUP * HEAD_DIM, THREADS)) {
        uint g = (i * THREADS + thread()) / HEAD_DIM;
        uint dimension = (i * THREADS + thread()) % HEAD_DIM;
        if (g >= GROUP) break;
        precise float sum = 0.0;
        REPEAT(s, SLICES) sum += parts[g * PAGE_UNITS + s * HEAD_DIM + dimension];
        if (SPLITS == 1) sum *= shrinks[g];
        p.sums.at[((head_at + g) * SPLITS + split) * HEAD_DIM + dimension] = sum;
    }
}
