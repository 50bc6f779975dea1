// Sorts the pairs of a row and a rank by expert, and cuts each expert's into groups of up to GROUP,
// so that a product reads an expert once for several rows. One workgroup does it all.
//
// The order within an expert depends on timing. No result does, since no row's sum touches another's.

layout(push_constant) uniform Parameters {
    Pairs choices;
    OutWords order;
    OutVectors groups; // The expert, the first place in `order`, and the count. Spare ones count 0.
    uint rows;
    uint group_count;
} p;

#define REACH THREADS
#include "lanes.glsl"

#define OWN_EXPERTS DIV_UP(EXPERTS, THREADS)

// How many pairs chose each expert, and later the next free place among them.
shared uint tallies[OWN_EXPERTS * THREADS];

uint expert_of(uint pair) { return min(p.choices.at[pair].x, EXPERTS - 1); }

void main() {
    uint pairs = p.rows * USED;
    UNROLL(i, OWN_EXPERTS) tallies[i * THREADS + thread()] = 0;
    barrier();
    for (uint pair = thread(); pair < pairs; pair += THREADS) atomicAdd(tallies[expert_of(pair)], 1);
    barrier();

    // The places and the groups that earlier experts take.
    uvec2 taken = uvec2(0);
    UNROLL(i, OWN_EXPERTS) {
        uint expert = i * THREADS + thread();
        uint count = tallies[expert];
        uvec2 total;
        uvec2 own = taken + sum_before(uvec2(count, DIV_UP(count, GROUP)), total);
        taken += total;
        tallies[expert] = own.x;
        [[dont_unroll]] for (uint done = 0; done < count; done += GROUP) {
            p.groups.at[own.y++] = uvec4(expert, own.x + done, min(count - done, GROUP), 0);
        }
    }
    barrier();
    for (uint pair = thread(); pair < pairs; pair += THREADS) {
        p.order.at[atomicAdd(tallies[expert_of(pair)], 1)] = pair;
    }
    for (uint group = taken.y + thread(); group < p.group_count; group += THREADS) {
        p.groups.at[group] = uvec4(0);
    }
}
