// Reads weights of any type from the tiles that `lazaret_formats::tiles` lays out.
//
// A Format is a constant, so once these functions are inlined only one type's code is left. That
// lets one shader read matrices of different types, as a fused Q, K and V product must.

struct Format {
    uint kind;
    uint blocks;
    uint vectors;
    uint words;
    uint scale_bytes;
    uint group_blocks;
    uint group_bytes;
    uint zero; // The code that stands for 0.
    uint words_at;
    uint scales_at;
    uint groups_at;
    uint tile_bytes;
};

bool is_float(Format f) { return f.kind == F32 || f.kind == F16 || f.kind == BF16; }
bool is_iq4(Format f) { return f.kind == IQ4_NL || f.kind == IQ4_XS; }
bool has_signed_codes(Format f) { return f.kind == Q8_0 || is_iq4(f); }
bool has_half_scales(Format f) { return f.kind == Q2_K || f.kind == Q3_K || f.kind == Q6_K; }

// 32 weights of one row as they lie in memory. Fetching is apart from unpacking so that a kernel
// can have several blocks on their way while it works.
struct Stored {
    uvec4 vectors[8];
    uint words[3];
    uint scales;
    uint group;
};

Stored fetch(Format f, Vectors matrix, uint tile, uint lane, uint block) {
    Stored s;
    uint start = tile * (f.tile_bytes / 16);
    UNROLL(i, 8) if (i < f.vectors) {
        s.vectors[i] = matrix.at[start + (block * f.vectors + i) * 32 + lane];
    }
    UNROLL(i, 3) if (i < f.words) {
        s.words[i] = Words(matrix).at[start * 4 + f.words_at / 4 + (block * f.words + i) * 32 + lane];
    }
    uint scale = block * 32 + lane;
    if (f.scale_bytes == 1) s.scales = uint(Bytes(matrix).at[start * 16 + f.scales_at + scale]);
    if (f.scale_bytes == 2) s.scales = uint(Shorts(matrix).at[start * 8 + f.scales_at / 2 + scale]);
    uint group = block / f.group_blocks * 32 + lane;
    if (f.group_bytes == 2) s.group = uint(Shorts(matrix).at[start * 8 + f.groups_at / 2 + group]);
    if (f.group_bytes == 4) s.group = Words(matrix).at[start * 4 + f.groups_at / 4 + group];
    return s;
}

#if IQ4_COPIES > 0
// The values of both codes of a byte. Lanes read different copies, which lie in different banks.
shared uvec4 iq4_table[DIV_UP(256 * IQ4_COPIES, 4)];

uint iq4_entry(uint codes) {
    const uvec4 values = IQ4_VALUES;
    uint low = bitfieldExtract(values[codes / 4 % 4], int(codes % 4 * 8), 8);
    return low | bitfieldExtract(values[codes / 64], int(codes / 16 % 4 * 8), 8) << 16;
}

uint iq4_pair(uint codes) {
    uint at = codes * IQ4_COPIES + thread() % IQ4_COPIES;
    return iq4_table[at / 4][at % 4];
}
#endif

// The whole workgroup calls this before its first unpack.
void fill_tables() {
#if IQ4_COPIES > 0
    for (uint i = thread(); i < 64 * IQ4_COPIES; i += THREADS) {
        uvec4 codes = (4 * i + uvec4(0, 1, 2, 3)) / IQ4_COPIES;
        iq4_table[i] = IQ4_COPIES >= 4
            ? uvec4(iq4_entry(codes.x))
            : uvec4(iq4_entry(codes.x), iq4_entry(codes.y), iq4_entry(codes.z), iq4_entry(codes.w));
    }
    barrier();
#endif
}

// Weight i, in half h = i / 16, is scale[h] * (code - zero) - minimum[h]. Word j of the codes
// holds weights 4j, 4j + 2, 4j + 1 and 4j + 3, from its lowest byte up.
struct Block {
    uint codes[8];
    vec2 scale;
    vec2 minimum;
};

// Moves the field at bit `from` of each byte to bit `to`, and clears the rest.
uint field(uint word, uint from, uint width, uint to) {
    uint moved = from > to ? word >> (from - to) : word << (to - from);
    return moved & (0x01010101u * ((1u << width) - 1) << to);
}

uint unpack_codes(Format f, Stored s, uint j) {
    if (f.kind == Q8_0) return s.vectors[j / 4][j % 4];
#if IQ4_COPIES > 0
    if (is_iq4(f)) {
        uint codes = s.vectors[0][j / 2] >> (j % 2 * 16);
        return iq4_pair(codes & 255) + iq4_pair(codes >> 8 & 255) * 256;
    }
#endif
    if (f.vectors == 0) {
        uint low = field(s.words[j / 4], j % 4 * 2, 2, 0);
        return f.words == 3 ? low | field(s.words[2], j, 1, 2) : low;
    }
    uint low = field(s.vectors[0][j % 4], j / 4 * 4, 4, 0);
    if (f.words == 1) return low | field(s.words[0], j, 1, 4);
    if (f.words == 2) return low | field(s.words[j / 4], j % 4 * 2, 2, 4);
    return low;
}

Block unpack(Format f, Stored s) {
    Block b;
    UNROLL(j, 8) b.codes[j] = unpack_codes(f, s, j);
    vec2 scales = vec2(1);
    vec2 minimums = vec2(1);
    if (f.kind == Q2_K) {
        scales = vec2(s.scales & 15, s.scales >> 8 & 15);
        minimums = vec2(s.scales >> 4 & 15, s.scales >> 12);
    } else if (f.kind == Q4_K || f.kind == Q5_K) {
        scales = vec2(s.scales & 255);
        minimums = vec2(s.scales >> 8);
    } else if (f.scale_bytes > 0) {
        int second = f.scale_bytes == 2 ? 8 : 0;
        scales = vec2(bitfieldExtract(int(s.scales), 0, 8), bitfieldExtract(int(s.scales), second, 8));
    }
    vec2 d = unpackHalf2x16(s.group);
    precise vec2 scale = d.x * scales;
    precise vec2 minimum = f.group_bytes == 4 ? d.y * minimums : vec2(0);
    b.scale = scale;
    b.minimum = minimum;
    return b;
}

// Weights 4j to 4j + 3 of an unquantised block.
vec4 unpack_floats(Format f, Stored s, uint j) {
    if (f.kind == F32) return uintBitsToFloat(s.vectors[j]);
    uvec2 pairs = j % 2 == 0 ? s.vectors[j / 2].xy : s.vectors[j / 2].zw;
    if (f.kind == F16) return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
    return uintBitsToFloat(uvec4(pairs << 16, pairs & 0xffff0000u).xzyw);
}

// All 32 weights of a block of any type, in order.
void dequantise(Format f, Stored s, out vec4 weights[8]) {
    if (is_float(f)) {
        UNROLL(j, 8) weights[j] = unpack_floats(f, s, j);
        return;
    }
    Block b = unpack(f, s);
    UNROLL(j, 8) {
        ivec4 levels = (ivec4(b.codes[j]) << ivec4(24, 8, 16, 0) >> 24) - int(f.zero);
        weights[j] = b.scale[j / 4] * vec4(levels) - b.minimum[j / 4];
    }
}
