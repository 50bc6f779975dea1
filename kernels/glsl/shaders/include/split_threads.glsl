// decode_split's two products, thread by thread in f32: a thread multiplies its own units by every
// head, in sequence, and the threads' parts join in sequence too.

#define SCORERS (THREADS / PAGE)
#define SLICES (PAGE / 16)

shared vec4 queries[GROUP][HEAD_DIM / 4];
shared vec4 weights[GROUP][PAGE / 4];
shared float shrinks[GROUP];
// Each thread's part of the scores, and at the end each unit's part of the sums.
shared float parts[GROUP * max(THREADS, PAGE_UNITS)];

float sums[OWN_UNITS][GROUP];

vec4 quarter(Unit unit, uint j) {
    uvec2 pairs = j % 2 == 0 ? unit.halves[j / 2].xy : unit.halves[j / 2].zw;
    return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
}

float add_products(vec4 a, vec4 b, float sum) {
    precise float result = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
    return result;
}

void put_query(uint head, uint dimension, float value) {
    queries[head][dimension / 4][dimension % 4] = value;
}

void clear_sums() {
    REPEAT(i, OWN_UNITS) REPEAT(g, GROUP) sums[i][g] = 0.0;
}

void score_page() {
    float scores[GROUP];
    REPEAT(g, GROUP) scores[g] = 0.0;
    REPEAT(i, OWN_UNITS) if (has_unit(i)) REPEAT(j, 4) {
        vec4 k = quarter(own_keys[i], j);
        REPEAT(g, GROUP) scores[g] = add_products(queries[g][own_unit(i) / PAGE * 4 + j], k, scores[g]);
    }
    REPEAT(g, GROUP) parts[g * THREADS + thread()] = scores[g];
}

float score_of(uint head, uint offset) {
    precise float score = 0.0;
    UNROLL(s, SCORERS) score += parts[head * THREADS + s * PAGE + offset];
    return score;
}

void put_weights(uint head, uint lane, vec2 own, float shrink) {
    UNROLL(j, 2) weights[head][8 * j + lane / 4][lane % 4] = own[j];
    if (lane == 0) shrinks[head] = shrink;
}

void add_page() {
    barrier();
    REPEAT(i, OWN_UNITS) {
        REPEAT(g, GROUP) {
            precise float shrunk = sums[i][g] * shrinks[g];
            sums[i][g] = shrunk;
        }
        REPEAT(j, 4) {
            vec4 v = quarter(own_values[i], j);
            REPEAT(g, GROUP) sums[i][g] = add_products(weights[g][own_unit(i) / HEAD_DIM * 4 + j], v, sums[i][g]);
        }
    }
}

void put_sums() {
    REPEAT(i, OWN_UNITS) if (has_unit(i)) REPEAT(g, GROUP) parts[g * PAGE_UNITS + own_unit(i)] = sums[i][g];
}

float sum_of(uint head, uint dimension) {
    precise float sum = 0.0;
    UNROLL(s, SLICES) sum += parts[head * PAGE_UNITS + s * HEAD_DIM + dimension];
    return sum;
}
