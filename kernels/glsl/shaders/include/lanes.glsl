// Sums and maxima across neighbouring threads, with the same result for any subgroup size.
//
// All are butterflies: at each step a thread combines with the one whose number differs in one
// bit, so the order is fixed and every thread ends with the same bits. A step that stays inside a
// subgroup is a shuffle. A longer one goes through shared memory, and then the whole workgroup
// has to take it: guard such code with TAKES_PART.
//
// REACH is the most threads that the shader combines.

#ifndef REACH
#define REACH 32
#endif

#define TAKES_PART(wanted) (REACH > SUBGROUP || (wanted))

#if REACH > SUBGROUP
shared uvec2 exchange[THREADS];
#endif

uvec2 across(uvec2 value, uint bit) {
#if REACH > SUBGROUP
    if (bit >= SUBGROUP) {
        barrier();
        exchange[thread()] = value;
        barrier();
        return exchange[thread() ^ bit];
    }
#endif
#if SUBGROUP > 1
    value = subgroupShuffleXor(value, bit);
#endif
    return value;
}

uint across(uint value, uint bit) {
    return across(uvec2(value, 0), bit).x;
}

float across(float value, uint bit) {
    return uintBitsToFloat(across(floatBitsToUint(value), bit));
}

#define BUTTERFLY(bit, lanes) [[unroll]] for (uint bit = 1; bit < (lanes); bit *= 2)

float sum_across(float value, uint lanes) {
    precise float sum = value;
    BUTTERFLY(bit, lanes) sum += across(sum, bit);
    return sum;
}

float max_across(float value, uint lanes) {
    BUTTERFLY(bit, lanes) value = max(value, across(value, bit));
    return value;
}

// Integers need no fixed order, so a subgroup of 32 uses its own instructions for these two.
uint max_of_32(uint value) {
#if SUBGROUP == 32
    return subgroupMax(value);
#else
    BUTTERFLY(bit, 32) value = max(value, across(value, bit));
    return value;
#endif
}

uint sum_of_32(uint value) {
#if SUBGROUP == 32
    return subgroupAdd(value);
#else
    BUTTERFLY(bit, 32) value += across(value, bit);
    return value;
#endif
}

// The sum of `own` over the threads before this one, and over all.
uvec2 sum_before(uvec2 own, out uvec2 total) {
    uvec2 before = uvec2(0);
    total = own;
    BUTTERFLY(bit, REACH) {
        uvec2 other = across(total, bit);
        if ((thread() & bit) != 0) before += other;
        total += other;
    }
    return before;
}
