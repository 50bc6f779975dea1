// The layout of the KV cache. A page holds PAGE positions of each KV head, in f16.
//
// Each is stored in units of 16 values along the axis that attention sums over: a unit of K is 16
// dimensions of one position, and a unit of V is 16 positions of one dimension. A thread that owns
// a unit then sums on its own, and its neighbours read the next 32 bytes.

#define PAGE_UNITS (PAGE * HEAD_DIM / 16)

// Scores are kept in base 2, since that is the exponential that hardware has.
const float SCORE_SCALE = 1.4426950408889634 / sqrt(float(HEAD_DIM));

uint key_unit(uint page, uint head, uint offset, uint slice) {
    return (page * KV_HEADS + head) * PAGE_UNITS + slice * PAGE + offset;
}

uint value_unit(uint page, uint head, uint slice, uint dimension) {
    return (page * KV_HEADS + head) * PAGE_UNITS + slice * HEAD_DIM + dimension;
}

uint key_index(uint page, uint head, uint offset, uint dimension) {
    return key_unit(page, head, offset, dimension / 16) * 16 + dimension % 16;
}

uint value_index(uint page, uint head, uint offset, uint dimension) {
    return value_unit(page, head, offset / 16, dimension) * 16 + offset % 16;
}

struct Unit {
    uvec4 halves[2];
};

Unit fetch_unit(Vectors cache, uint unit) {
    return Unit(uvec4[](cache.at[2 * unit], cache.at[2 * unit + 1]));
}

// Keeps a unit's first `count` values. The rest of V may be anything, and 0 times NaN is NaN.
Unit first_values(Unit unit, int count) {
    UNROLL(i, 8) {
        unit.halves[i / 4][i % 4] &= count > int(2 * i + 1) ? 0xffffffffu : count > int(2 * i) ? 0xffffu : 0u;
    }
    return unit;
}
