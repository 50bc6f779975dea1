// decode_split's two products on matrix units, in f16. The group's heads are the rows of a matrix.
// Rows past the last head hold anything, and are never read.

// Rows are padded by 16 bytes, which spreads a matrix load over every bank.
#define KEY_STRIDE (HEAD_DIM / 8 + 1)
#define VALUE_STRIDE (PAGE / 8 + 1)
#define SUM_STRIDE (HEAD_DIM / 4 + 1)
#define OWN_SUMS DIV_UP(HEAD_DIM / N, SUBGROUPS)

// The page's K, then its V, and at the end the sums.
shared uvec4 cached[max(PAGE * KEY_STRIDE, HEAD_DIM * VALUE_STRIDE)];
shared float16_t queries[M * (HEAD_DIM + 8)];
shared float scores[M * (PAGE + 8)];
shared float16_t weights[M * (PAGE + 8)];
shared float shrinks[M * N];

Sum sums[OWN_SUMS];

// The first dimension of one of this subgroup's sums. Spare subgroups repeat the last.
uint own_dimension(uint i) { return min((i * SUBGROUPS + gl_SubgroupID) * N, HEAD_DIM - N); }

void store_unit(uint at, Unit unit) {
    cached[at] = unit.halves[0];
    cached[at + 1] = unit.halves[1];
}

void put_query(uint head, uint dimension, float value) {
    queries[head * (HEAD_DIM + 8) + dimension] = unpackFloat2x16(to_halves(vec2(value))).x;
}

void clear_sums() {
    REPEAT(i, OWN_SUMS) sums[i] = Sum(0.0);
}

void score_page() {
    REPEAT(i, OWN_UNITS) if (has_unit(i)) store_unit(own_unit(i) % PAGE * KEY_STRIDE + own_unit(i) / PAGE * 2, own_keys[i]);
    barrier();
    REPEAT(i, DIV_UP(PAGE / N, SUBGROUPS)) {
        uint offset = (i * SUBGROUPS + gl_SubgroupID) * N;
        if (offset >= PAGE) break;
        Sum products = Sum(0.0);
        REPEAT(k, HEAD_DIM / K) {
            Left query;
            Right keys;
            coopMatLoad(query, queries, k * K, HEAD_DIM + 8, BY_ROWS);
            coopMatLoad(keys, cached, offset * KEY_STRIDE + k * K / 8, KEY_STRIDE, BY_COLUMNS);
            products = coopMatMulAdd(query, keys, products);
        }
        coopMatStore(products, scores, offset, PAGE + 8, BY_ROWS);
    }
}

float score_of(uint head, uint offset) {
    return scores[head * (PAGE + 8) + offset];
}

void put_weights(uint head, uint lane, vec2 own, float shrink) {
    UNROLL(j, 2) weights[head * (PAGE + 8) + 32 * j + lane] = float16_t(own[j]);
    if (lane < N) shrinks[head * N + lane] = shrink;
}

void add_page() {
    REPEAT(i, OWN_UNITS) if (has_unit(i)) {
        store_unit(own_unit(i) % HEAD_DIM * VALUE_STRIDE + own_unit(i) / HEAD_DIM * 2, own_values[i]);
    }
    barrier();
    Sum factors;
    coopMatLoad(factors, shrinks, 0, N, BY_ROWS);
    REPEAT(i, OWN_SUMS) {
        sums[i] = sums[i] * factors;
        REPEAT(k, PAGE / K) {
            Left own_weights;
            Right values;
            coopMatLoad(own_weights, weights, k * K, PAGE + 8, BY_ROWS);
            coopMatLoad(values, cached, own_dimension(i) * VALUE_STRIDE + k * K / 8, VALUE_STRIDE, BY_COLUMNS);
            sums[i] = coopMatMulAdd(own_weights, values, sums[i]);
        }
    }
}

void put_sums() {
    REPEAT(i, OWN_SUMS) if ((i * SUBGROUPS + gl_SubgroupID) * N < HEAD_DIM) {
        coopMatStore(sums[i], cached, own_dimension(i) / 4, SUM_STRIDE, BY_ROWS);
    }
}

float sum_of(uint head, uint dimension) {
    return uintBitsToFloat(cached[head * SUM_STRIDE + dimension / 4][dimension % 4]);
}
