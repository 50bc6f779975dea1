// The core of every matvec kernel: LANES weight rows against TOKENS input vectors.
//
// A team is LANES neighbouring threads. Each team sums some of the rows' blocks, with dot
// instructions or, for larger batches, on matrix units. Afterwards thread (lane, team) finishes row
// `lane` for one token in each of PASSES passes.
//
// Order of summation: a block's integer sum is exact; a run folds its blocks in sequence; a chain
// adds its runs in sequence; and the chains are added in sequence. RUN_BLOCKS and CHAIN_RUNS depend
// on the matrix alone and no token's sum touches another's, so one row and 64 give the same bits.
// Runs are there to give one row enough threads. Chains are there because a batch has room for only
// a few partial sums of each output.
//
// Needs lanes.glsl and weights.glsl.

#define BLOCKS (IN_WIDTH / 32)
#define RUNS DIV_UP(BLOCKS, RUN_BLOCKS)
#define CHAINS DIV_UP(RUNS, CHAIN_RUNS)
#define ALL_TEAMS (THREADS / LANES)
#define PASSES DIV_UP(TOKENS, ALL_TEAMS)

uint lane() { return thread() % LANES; }
uint team() { return thread() / LANES; }
uint own_token(uint pass) { return pass * ALL_TEAMS + team(); }

// The vectors that a workgroup multiplies.
struct Batch {
    uint first;
    uint count;
    uint matrix;
    uint own_inputs[PASSES]; // Those of the tokens that this thread finishes.
    uint own_outputs[PASSES];
};

// A token's row, or with GROUPED its pair of a row and a rank. Past the last, the last.
uint output_of(Batch batch, uint token) {
    uint place = batch.first + min(token, max(batch.count, 1) - 1);
#if GROUPED
    return p.order.at[place];
#else
    return place;
#endif
}

uint input_of(Batch batch, uint token) {
    return output_of(batch, token) / PAIRS_PER_INPUT;
}

// Where a token's packed input has its 16 bytes number `part`.
uint packed_input(Batch batch, uint token, uint part) {
    return packed_at(input_of(batch, token), part, IN_WIDTH, IN_ACROSS);
}

Batch this_batch() {
    Batch batch;
#if GROUPED
    uvec4 group = p.groups.at[gl_WorkGroupID.x];
    batch.matrix = group.x;
    batch.first = group.y;
    batch.count = group.z;
#else
    batch.matrix = 0;
    batch.first = gl_WorkGroupID.x * TOKENS;
    batch.count = TOKENS == 1 ? 1 : min(p.rows - batch.first, TOKENS);
#endif
    UNROLL(pass, PASSES) {
        batch.own_inputs[pass] = input_of(batch, own_token(pass));
        batch.own_outputs[pass] = output_of(batch, own_token(pass));
    }
    return batch;
}

// Whether this thread can leave with nothing to finish. Teams narrower than a subgroup share one,
// and its shuffles need them all. Where there are several passes all stay, since shuffles are much
// slower once some threads may have gone another way.
bool is_idle(Batch batch) {
    return PASSES == 1 && !TAKES_PART(thread() / 32 * 32 < batch.count * LANES);
}

// Whether this thread fetches what finishing its token needs. With a branch for each of several
// passes, each would wait for the last one's memory.
bool fetches(Batch batch, uint pass) {
    return PASSES > 1 || own_token(pass) < batch.count;
}

// Adds one block to a run. `dots` are the codes' products over each half of the block, or over all
// of it where the halves share a scale, and `x` are the input's four floats (see emit.glsl).
float fold(Format f, vec2 dots, vec2 scale, vec2 offset, vec4 x, float sum) {
    precise float product = scale.x * dots.x;
    precise float result = sum;
    if (has_half_scales(f)) {
        product = fma(scale.y, dots.y, product);
        result = fma(-offset.y, x.z, fma(-offset.x, x.y, result));
    } else if (!has_signed_codes(f)) {
        result = fma(-offset.x, x.w, result);
    }
    result = fma(product, x.x, result);
    return result;
}

// What each half's weights lie below their scaled codes.
vec2 offset_of(Format f, Block w) {
    precise vec2 offset = f.zero > 0 ? w.scale * float(f.zero) : w.minimum;
    return offset;
}

// A thread's finished sums in each pass: of gate and up, or of each rank's expert.
struct Totals {
    float of[PASSES][MATRICES * RANKS];
};

// Each of these has `multiply`, which the whole workgroup calls. It gives weight row `row` times
// this thread's tokens.
#if ON_MATRICES
#include "matvec_matrices.glsl"
#else
#include "matvec_threads.glsl"
#endif

// With IN_NORM the input's norm is half done (see residual.glsl). This lane's share of its squares.
float fetch_squares(Batch batch, uint pass) {
    precise float sum = 0.0;
#if IN_NORM
    if (fetches(batch, pass)) UNROLL(i, DIV_UP(BLOCKS, LANES)) {
        uint block = i * LANES + lane();
        float squares = p.in_squares.at[batch.own_inputs[pass] * BLOCKS + min(block, BLOCKS - 1)];
        sum += block < BLOCKS ? squares : 0.0;
    }
#endif
    return sum;
}

// The factor that finishes that norm.
float norm_factor(float squares) {
#if IN_NORM
    precise float mean = sum_across(squares, LANES) * (1.0 / IN_WIDTH) + IN_EPSILON;
    return inversesqrt(mean);
#else
    return 1.0;
#endif
}
