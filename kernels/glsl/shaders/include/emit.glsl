// Writes an activation in the forms that its readers want, which saves them a pass over it.
//
// The packed form is 48 bytes for each block of 32: the int8 codes, in the weights' order, then
// four floats: the scale, and the scale times the codes' sum over each half and over both.
// Vectors lie one after the other, or with OUT_ACROSS in that many columns of 16 bytes, so that
// one block of a whole batch can be read in a piece.
//
// 32 neighbouring threads call this together with one block. Needs lanes.glsl.

void emit(uint vector, uint column, float value, bool live) {
    uint at = vector * OUT_WIDTH + column;
#if EMIT_FLOATS
    if (live) p.out_floats.at[at] = value;
#endif
#if EMIT_HALVES
    if (live) p.out_halves.at[at] = uint16_t(to_halves(vec2(value)));
#endif
#if EMIT_PACKED
    // Compared as integers, NaN is the largest: it becomes the scale, and is not lost.
    float bound = uintBitsToFloat(max_of_32(floatBitsToUint(abs(value))));
    precise float level = bound > 1e-30 ? value * (127.0 / bound) : 0.0;
    int code = int(roundEven(level));
    uint lane = column % 32;
    // Both halves' sums at once, each in 16 bits and raised so as not to be negative.
    uint both = sum_of_32(uint(code + 128) << (lane & 16));
    ivec2 sums = ivec2(both & 0xffffu, both >> 16) - 16 * 128;
    uint place = lane & ~3u | (lane & 1) << 1 | (lane & 2) >> 1;
    uint codes = packed_at(vector, column / 32 * 3 + place / 16, OUT_WIDTH, OUT_ACROSS);
    if (live) OutBytes(p.out_packed).at[codes * 16 + place % 16] = uint8_t(uint(code));
    precise vec4 scales = bound * (1.0 / 127.0) * vec4(1, sums, sums.x + sums.y);
    uint last = packed_at(vector, column / 32 * 3 + 2, OUT_WIDTH, OUT_ACROSS);
    if (live && lane == 0) p.out_packed.at[last] = floatBitsToUint(scales);
#endif
}
