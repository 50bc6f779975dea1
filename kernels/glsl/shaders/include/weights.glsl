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
    // The words that hold them. Picking a part out at once would wait for the load.
    uint scales;
    uint group;
    uint lane;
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
    if (f.scale_bytes > 0) {
        s.scales = Words(matrix).at[start * 4 + f.scales_at / 4 + block * (8 * f.scale_bytes) + lane * f.scale_bytes / 4];
    }
    if (f.group_bytes > 0) {
        uint group = block / f.group_blocks;
        s.group = Words(matrix).at[start * 4 + f.groups_at / 4 + group * (8 * f.group_bytes) + lane * f.group_bytes / 4];
    }
    s.lane = lane;
    return s;
}

#if IQ4_COPIES > 0
// The values of both codes of a byte. Lanes read different copies, which lie in different banks.
shared uint iq4_table[256][IQ4_COPIES];

int iq4_value(uint code) {
    const ivec4 values = ivec4(IQ4_VALUES);
    ivec2 two = mix(values.xy, values.zw, bvec2(code >= 8));
    return mix(two.x, two.y, code % 8 >= 4) << 24 - code % 4 * 8 >> 24;
}

uint iq4_entry(uint codes) {
    ivec2 pair = ivec2(iq4_value(codes % 16), iq4_value(codes / 16));
#ifdef IQ4_AS_HALVES
    return packHalf2x16(vec2(pair));
#else
    return pair.x & 255 | (pair.y & 255) << 16;
#endif
}

// The entry for one byte of `word`.
uint iq4_pair(uint word, uint byte) {
    return iq4_table[word >> 8 * byte & 255][thread() % IQ4_COPIES];
}
#endif

// The whole workgroup calls this before its first unpack.
void fill_tables() {
#if IQ4_COPIES > 0
    const uint each = min(IQ4_COPIES, 4);
    for (uint at = thread() * each; at < 256 * IQ4_COPIES; at += THREADS * each) {
        uint entry = iq4_entry(at / IQ4_COPIES);
        UNROLL(i, each) iq4_table[at / IQ4_COPIES][at % IQ4_COPIES + i] = entry;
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
        return iq4_pair(s.vectors[0][j / 2], j % 2 * 2) + iq4_pair(s.vectors[0][j / 2], j % 2 * 2 + 1) * 256;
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
    uint own = s.scales >> s.lane * f.scale_bytes % 4 * 8;
    vec2 scales = vec2(1);
    vec2 minimums = vec2(1);
    if (f.kind == Q2_K) {
        scales = vec2(own & 15, own >> 8 & 15);
        minimums = vec2(own >> 4 & 15, own >> 12 & 15);
    } else if (f.kind == Q4_K || f.kind == Q5_K) {
        scales = vec2(own & 63);
        minimums = vec2(own >> 8 & 63);
    } else if (f.scale_bytes > 0) {
        scales = vec2(int(own) << 24 >> 24, int(own) << 32 - 8 * f.scale_bytes >> 24);
    }
    vec2 d = unpackHalf2x16(s.group >> s.lane * f.group_bytes % 4 * 8);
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
