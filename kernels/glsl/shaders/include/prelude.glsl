// Comes before every shader: the kinds of buffer, and the step's description.
//
// Buffers are device addresses in the push constants. A kind whose name starts with Out can be
// written and the others cannot, so the compiler holds a shader to what its dispatch declares.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#if SUBGROUP > 1
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#endif
#if INTEGER_DOT
#extension GL_EXT_integer_dot_product : require
#endif

layout(local_size_x = THREADS) in;

#define BUFFER(Name, Type, alignment) \
    layout(buffer_reference, std430, buffer_reference_align = alignment) \
    readonly buffer Name { Type at[]; }; \
    layout(buffer_reference, std430, buffer_reference_align = alignment) \
    buffer Out##Name { Type at[]; }

BUFFER(Bytes, uint8_t, 1);
BUFFER(Shorts, uint16_t, 2);
BUFFER(Words, uint, 4);
BUFFER(Floats, float, 4);
BUFFER(Pairs, uvec2, 8);
BUFFER(Vectors, uvec4, 16);

#define UNROLL(i, count) [[unroll]] for (uint i = 0; i < (count); i++)
// For loops with large bodies. A GPU needs them unrolled, to keep their arrays in registers. A
// software device would take minutes to compile the result.
#if SOFTWARE
#define REPEAT(i, count) [[dont_unroll]] for (uint i = 0; i < (count); i++)
#else
#define REPEAT UNROLL
#endif
#define DIV_UP(a, b) (((a) + (b) - 1) / (b))

// Lower than any score or logit, yet finite: differences of it are 0, not NaN.
const float LOWEST = -1e30;

// A token with this bit set names a slot: the row's token is the one last drawn there.
const uint DRAWN = 0x80000000u;

struct Row {
    uint token;
    uint position;
    uint table; // Where the sequence's pages start in the page tables.
    uint page;  // The page that holds this position.
};
BUFFER(Rows, Row, 16);

// Where a packed vector of `width` values has its 16 bytes number `part`: see emit.glsl.
uint packed_at(uint vector, uint part, uint width, uint across) {
    return across == 0 ? vector * (width / 32 * 3) + part : part * across + vector;
}

// This thread's number. Where the subgroup size is known, neighbours share a subgroup.
uint thread() {
#if SUBGROUP > 1
    return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#else
    return gl_LocalInvocationIndex;
#endif
}

// Orders shared memory among `lanes` neighbouring threads. If they may span subgroups, the whole
// workgroup has to call it.
void barrier_among(uint lanes) {
#if SUBGROUP > 1
    if (lanes <= SUBGROUP) {
        // Lavapipe takes a subgroup's barrier for the whole workgroup's, and loses count when only
        // some subgroups reach it. Its lanes run in step, so ordering the memory is enough.
        if (SOFTWARE == 1) subgroupMemoryBarrierShared(); else subgroupBarrier();
        return;
    }
#endif
    barrier();
}

// Two f16s. They saturate, since an infinity would turn into NaN in a later product. The clamp
// would also swallow a NaN, which the product with 0 puts back.
uint to_halves(vec2 value) {
    precise vec2 clamped = fma(value, vec2(0), clamp(value, -65504.0, 65504.0));
    return packHalf2x16(clamped);
}

float swiglu(float gate, float up) {
    precise float result = gate / (1.0 + exp(min(-gate, 80.0))) * up;
    return result;
}
