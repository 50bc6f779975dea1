// Attention for one row, over one split of the cache, for GROUP query heads that share a KV head.
//
// Split s takes pages s, s + cycle, s + 2 cycle and so on. So splits are anchored at position 0,
// there are never more than SPLITS partial results, and work grows a page at a time with no depth
// at which the kernel changes. merge.comp joins them in a dispatch of its own: workgroups never
// wait for each other. With one split there is nothing to join, and this writes the result.
//
// For each page it scores every position for every head; 32 threads turn one head's scores into
// weights; and it adds up the weighted V. The two products are in split_threads.glsl or, with
// ON_MATRICES, in split_matrices.glsl. The next page is fetched meanwhile.
//
// With ROTATES the queries arrive raw. With STORES so do this row's K and V: the workgroup whose
// split holds the row stores them, and patches the same f16 bits into the page that it fetched.

#if ON_MATRICES
#include "matrices.glsl"
#endif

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
    uint cycle; // The splits that this layer has, at most SPLITS.
} p;

#include "lanes.glsl"
#include "rope.glsl"
#include "cache.glsl"
#include "head.glsl"

#define OWN_UNITS DIV_UP(PAGE_UNITS, THREADS)

uint own_unit(uint i) { return min(thread() + i * THREADS, PAGE_UNITS - 1); }
bool has_unit(uint i) { return PAGE_UNITS % THREADS == 0 || thread() + i * THREADS < PAGE_UNITS; }

// This thread's units of the page at hand.
Unit own_keys[OWN_UNITS];
Unit own_values[OWN_UNITS];

#if ON_MATRICES
#include "split_matrices.glsl"
#else
#include "split_threads.glsl"
#endif

void fetch_keys(uint start) {
    REPEAT(i, OWN_UNITS) own_keys[i] = fetch_unit(p.cached_keys, start + own_unit(i));
}

void fetch_values(uint start) {
    REPEAT(i, OWN_UNITS) own_values[i] = fetch_unit(p.cached_values, start + own_unit(i));
}

#if STORES
shared uint fresh[HEAD_DIM]; // This row's K in the low halves, and its V in the high.
#endif

// These two mend the page that holds the row itself, at `offset`.
void end_keys(uint offset) {
#if STORES
    REPEAT(i, OWN_UNITS) if (own_unit(i) % PAGE == offset) REPEAT(j, 8) {
        uint at = own_unit(i) / PAGE * 16 + 2 * j;
        own_keys[i].halves[j / 4][j % 4] = fresh[at] & 0xffffu | fresh[at + 1] << 16;
    }
#endif
}

void end_values(uint offset) {
    REPEAT(i, OWN_UNITS) {
        int place = int(offset) - int(own_unit(i) / HEAD_DIM * 16);
        own_values[i] = first_values(own_values[i], place + 1 - STORES);
#if STORES
        uint value = fresh[own_unit(i) % HEAD_DIM] >> 16 << offset % 2 * 16;
        REPEAT(j, 8) own_values[i].halves[j / 4][j % 4] |= place >> 1 == j ? value : 0;
#endif
    }
}

void main() {
    uint first_head = gl_WorkGroupID.x * GROUP;
    uint kv_head = first_head / (HEADS / KV_HEADS);
    uint lane = thread() % 32;
    uint team = thread() / 32;
    uint own_head = min(team, GROUP - 1);
    uint head_at = gl_WorkGroupID.z * HEADS + first_head;

    Row row = p.step_rows.at[gl_WorkGroupID.z];
    uint last = row.position / PAGE;
    // The split that holds the row takes the longest, and each time the grid fills the GPU once more
    // the first and the last workgroups share cores. So that split trades places with one between.
    uint y = gl_WorkGroupID.y, longest = last % p.cycle;
    uint early = min(LONGEST_AT / (HEADS / GROUP), longest);
    uint split = y == early ? longest : y == longest ? early : y;
    if (split > last || split >= p.cycle) return;
    uint start = key_unit(p.tables.at[row.table + split], kv_head, 0, 0);
    // The first teams prepare a query each. The last prepares the key, in the one split that wants it.
    bool asks = TAKES_PART(team < GROUP);
    bool stores = STORES == 1 && split == longest && TAKES_PART(team == THREADS / 32 - 1);
    Head query, key, value;
    Preparation for_query, for_key;
    if (asks) {
        query = fetch_head(p.q, head_at + own_head);
        for_query = fetch_preparation(p.q_norm, ROTATES == 1);
    }
    if (stores) {
        key = fetch_head(p.k, gl_WorkGroupID.z * KV_HEADS + kv_head);
        value = fetch_head(p.v, gl_WorkGroupID.z * KV_HEADS + kv_head);
        for_key = fetch_preparation(p.k_norm, true);
    }
    fetch_keys(start);
    fetch_values(start);
    // No data crosses this barrier. It keeps the compiler from moving the loads below it.
    barrier();

    if (ROTATES == 1 && asks) query = prepare(query, for_query, Q_EPSILON, row.position);
#if STORES
    if (stores) key = prepare(key, for_key, K_EPSILON, row.position);
    if (stores && team == THREADS / 32 - 1) {
        store_in_cache(row, kv_head, key, value);
        REPEAT(i, LANE_PAIRS) if (has_pair(i)) UNROLL(j, 2) {
            fresh[pair_columns(own_pair(i))[j]] = to_halves(vec2(key.pairs[i][j], value.pairs[i][j]));
        }
    }
#endif
    REPEAT(i, LANE_PAIRS) if (team < GROUP && has_pair(i)) UNROLL(j, 2) {
        put_query(team, pair_columns(own_pair(i))[j], query.pairs[i][j]);
    }
    clear_sums();

    float best = LOWEST;
    precise float total = 0.0;
    [[dont_unroll]] for (uint index = split; index <= last; index += p.cycle) {
        bool more = index + p.cycle <= last;
        if (more) start = key_unit(p.tables.at[row.table + index + p.cycle], kv_head, 0, 0);
        barrier();
        if (index == last) end_keys(row.position % PAGE);
        score_page();
        if (more) fetch_keys(start);
        barrier();

        if (asks) {
            precise vec2 score;
            UNROLL(j, 2) {
                uint offset = 32 * j + lane;
                score[j] = index * PAGE + offset > row.position ? LOWEST : score_of(own_head, offset) * SCORE_SCALE;
            }
            float next = max(best, max_across(max(score.x, score.y), 32));
            precise float shrink = exp2(best - next);
            precise vec2 weights = exp2(score - next);
            best = next;
            total = total * shrink + (weights.x + weights.y);
            if (team < GROUP) put_weights(team, lane, weights, shrink);
        }
        if (index == last) end_values(row.position % PAGE);
        add_page();
        if (more) fetch_values(start);
    }

    if (asks) total = sum_across(total, 32);
    barrier();
    put_sums();
    barrier();
    if (team >= GROUP) return;
    uint partial = (head_at + team) * SPLITS + split;
    if (SPLITS > 1 && lane == 0) p.totals.at[partial] = floatBitsToUint(vec2(best, total));
    REPEAT(i, HEAD_DIM / 32) {
        precise float sum = sum_of(team, 32 * i + lane);
        p.sums.at[partial * HEAD_DIM + 32 * i + lane] = SPLITS == 1 ? sum / total : sum;
    }
}
