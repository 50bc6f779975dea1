// Joins decode_split's partial results, for 32 dimensions of one head of one row.
//
// Each split's weight is worked out once, by one thread. Then team t of 32 threads sums splits t,
// t + TEAMS and so on, and the teams join in sequence. A split that the row does not have adds
// nothing, so the other rows of the batch, which decide how many are fetched, change no bit.

layout(push_constant) uniform Parameters {
    Rows step_rows;
    Floats sums;
    Pairs totals;
    OutFloats out_floats;
    OutShorts out_halves;
    OutVectors out_packed;
    uint splits;
} p;

#include "lanes.glsl"
#include "emit.glsl"

#define TEAMS (THREADS / 32)
#define OWN_SPLITS DIV_UP(SPLITS, TEAMS)
#define LANE_SPLITS DIV_UP(SPLITS, 32)

shared float weights[LANE_SPLITS * 32];
shared float team_sums[TEAMS][32];

void main() {
    uint lane = thread() % 32;
    uint team = thread() / 32;
    uint column = gl_WorkGroupID.x * 32 + lane;
    uint first = (gl_WorkGroupID.y * HEADS + column / HEAD_DIM) * SPLITS;

    // Fetched for the longest row of the batch, so as not to wait for this row's position first.
    float sums[OWN_SPLITS];
    REPEAT(i, OWN_SPLITS) {
        uint split = i * TEAMS + team;
        if (split < p.splits) sums[i] = p.sums.at[(first + split) * HEAD_DIM + column % HEAD_DIM];
    }
    vec2 totals[LANE_SPLITS];
    REPEAT(i, LANE_SPLITS) if (team == 0) {
        totals[i] = uintBitsToFloat(p.totals.at[first + min(i * 32 + lane, p.splits - 1)]);
    }
    uint splits = min(p.step_rows.at[gl_WorkGroupID.y].position / PAGE + 1, SPLITS);

    precise float total = 0.0;
    if (TAKES_PART(team == 0)) {
        float best = LOWEST;
        REPEAT(i, LANE_SPLITS) if (team == 0 && i * 32 + lane < splits) best = max(best, totals[i].x);
        best = max_across(best, 32);
        REPEAT(i, LANE_SPLITS) if (team == 0 && i * 32 + lane < splits) {
            float weight = exp2(totals[i].x - best);
            weights[i * 32 + lane] = weight;
            total += weight * totals[i].y;
        }
    }
    barrier();
    precise float sum = 0.0;
    REPEAT(i, OWN_SPLITS) if (i * TEAMS + team < splits) sum = fma(weights[i * TEAMS + team], sums[i], sum);
    team_sums[team][lane] = sum;
    if (TAKES_PART(team == 0)) total = sum_across(total, 32);
    barrier();

    if (!TAKES_PART(team == 0)) return;
    sum = 0.0;
    REPEAT(t, TEAMS) sum += team_sums[t][lane];
    emit(gl_WorkGroupID.y, column, sum / total, team == 0);
}
