// matvec.glsl's sums with dot instructions, for a few tokens or for unquantised weights.
//
// A thread owns one weight row and one run of its blocks. Neighbours own neighbouring rows, so they
// read one stretch of weights and the very same activations. A workgroup may have RANKS sets of
// runs, each on a matrix of its own. There are teams enough for one pass.

// How often a thread checks for the end of a batch that is not full. An expert's seldom is.
#define TOKEN_STEP (GROUPED == 1 ? 1 : 2)

shared float run_sums[MATRICES][TOKENS][RANKS * RUNS][LANES];

// A team brings in the packed inputs of a turn together, a vector each, and reads them from here.
#define TURN_INPUTS (TOKENS * AHEAD * 3)
#define OWN_INPUTS DIV_UP(TURN_INPUTS, LANES)
shared uvec4 inputs[ALL_TEAMS][PACKED == 1 ? TURN_INPUTS : 1];

int add_dot4(uint a, uint b, int sum) {
#if INTEGER_DOT
    return sum + dotPacked4x8EXT(int(a), int(b));
#else
    const ivec4 up = ivec4(24, 16, 8, 0);
    ivec4 products = (ivec4(a) << up >> 24) * (ivec4(b) << up >> 24);
    return sum + products.x + products.y + products.z + products.w;
#endif
}

float fold_quantised(Format f, Block w, uint at, float sum) {
    uvec4 codes[2] = {inputs[team()][PACKED * at * 3], inputs[team()][PACKED * (at * 3 + 1)]};
    vec4 x = uintBitsToFloat(inputs[team()][PACKED * (at * 3 + 2)]);
    int dots[2] = {0, 0};
    UNROLL(j, 8) {
        uint part = has_half_scales(f) ? j / 4 : 0;
        dots[part] = add_dot4(w.codes[j], codes[j / 4][j % 4], dots[part]);
    }
    return fold(f, vec2(dots[0], dots[1]), w.scale, offset_of(f, w), x, sum);
}

float fold_floats(Format f, Stored s, uint at, float sum) {
    precise vec4 sums = vec4(0);
    UNROLL(j, 8) sums = fma(unpack_floats(f, s, j), uintBitsToFloat(p.in_floats.at[at * 8 + j]), sums);
    precise float result = sum + ((sums.x + sums.y) + (sums.z + sums.w));
    return result;
}

// Where there are workgroups enough, a team takes TEAM_RUNS runs one after the other.
#define TEAMS DIV_UP(RUNS, TEAM_RUNS)
#define TEAM_BLOCKS (TEAM_RUNS * RUN_BLOCKS)

// A team's last turn, or the last team, may reach past its end.
const bool RAGGED = TEAM_BLOCKS % AHEAD != 0 || TEAMS * TEAM_BLOCKS != BLOCKS;

void end_run(uint run, inout float sums[MATRICES][TOKENS]) {
    if (THREADS != RANKS * TEAMS * LANES && team() >= RANKS * TEAMS) return;
    UNROLL(m, MATRICES) UNROLL(t, TOKENS) {
        run_sums[m][t][team() / TEAMS * RUNS + run][lane()] = sums[m][t];
        sums[m][t] = 0.0;
    }
}

// A turn of the loop takes AHEAD blocks. As soon as one is unpacked, its registers are sent for the
// block that the next turn wants. The loop stays a loop even for one turn: left to itself a compiler
// moves each load down to its use, to save registers, and then every block waits for memory alone.
void sum_runs(Format f[MATRICES], Vectors matrices[MATRICES], uint row, Batch batch) {
    uint first = team() % TEAMS * TEAM_BLOCKS;
    uint end = RAGGED ? min(first + TEAM_BLOCKS, BLOCKS) : first + TEAM_BLOCKS;
    Stored stored[AHEAD][MATRICES];
    UNROLL(i, AHEAD) UNROLL(m, MATRICES) {
        stored[i][m] = fetch(f[m], matrices[m], row / 32, row % 32, RAGGED ? min(first + i, end - 1) : first + i);
    }
    uint sources[OWN_INPUTS], last_sources[OWN_INPUTS];
    uvec4 fetched[OWN_INPUTS];
    if (PACKED == 1) UNROLL(i, OWN_INPUTS) {
        uint token = (i * LANES + lane()) / (AHEAD * 3);
        sources[i] = packed_input(batch, token, first * 3 + (i * LANES + lane()) % (AHEAD * 3));
        last_sources[i] = packed_input(batch, token, BLOCKS * 3 - 1);
        fetched[i] = p.in_packed.at[RAGGED ? min(sources[i], last_sources[i]) : sources[i]];
    }
    fill_tables();

    float sums[MATRICES][TOKENS];
    UNROLL(m, MATRICES) UNROLL(t, TOKENS) sums[m][t] = 0.0;
    [[dont_unroll]] for (uint done = 0; done < TEAM_BLOCKS; done += AHEAD) {
        if (PACKED == 1) {
            barrier_among(LANES);
            UNROLL(i, OWN_INPUTS) {
                if (i * LANES + lane() < TURN_INPUTS) inputs[team()][i * LANES + lane()] = fetched[i];
                uint next = sources[i] + packed_at(0, (done + AHEAD) * 3, IN_WIDTH, IN_ACROSS);
                if (AHEAD < TEAM_BLOCKS && next <= last_sources[i]) fetched[i] = p.in_packed.at[next];
            }
            barrier_among(LANES);
        }
        UNROLL(i, AHEAD) {
            uint block = first + done + i;
            if (RAGGED && block >= end) break;
            Stored now[MATRICES] = stored[i];
            Block blocks[MATRICES];
            UNROLL(m, MATRICES) if (!is_float(f[m])) blocks[m] = unpack(f[m], now[m]);
            if (AHEAD < TEAM_BLOCKS && block + AHEAD < end) UNROLL(m, MATRICES) {
                stored[i][m] = fetch(f[m], matrices[m], row / 32, row % 32, block + AHEAD);
            }
            REPEAT(t, TOKENS) {
                if (t > 0 && t % TOKEN_STEP == 0 && t >= batch.count) break;
                UNROLL(m, MATRICES) sums[m][t] = is_float(f[m])
                    ? fold_floats(f[m], now[m], input_of(batch, t) * BLOCKS + block, sums[m][t])
                    : fold_quantised(f[m], blocks[m], t * AHEAD + i, sums[m][t]);
            }
            if (TEAM_RUNS > 1 && (block + 1) % RUN_BLOCKS == 0 && block + 1 < end) end_run(block / RUN_BLOCKS, sums);
        }
    }
    end_run((end - 1) / RUN_BLOCKS, sums);
}

Totals multiply(Format f[MATRICES], Vectors matrices[MATRICES], uint row, Batch batch) {
    sum_runs(f, matrices, row, batch);
    barrier();
    Totals totals;
    if (team() < batch.count) UNROLL(m, MATRICES) UNROLL(rank, RANKS) {
        precise float chains[CHAINS];
        UNROLL(run, RUNS) {
            float sum = run_sums[m][team()][rank * RUNS + run][lane()];
            chains[run / CHAIN_RUNS] = run % CHAIN_RUNS == 0 ? sum : chains[run / CHAIN_RUNS] + sum;
        }
        precise float sum = 0.0;
        UNROLL(chain, CHAINS) sum += chains[chain];
        totals.of[0][m * RANKS + rank] = sum;
    }
    return totals;
}
