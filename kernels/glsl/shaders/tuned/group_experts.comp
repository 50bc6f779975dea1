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

shared uint counts[EXPERTS];
shared uint next_place[EXPERTS];
shared uint groups_used;

uint expert_of(uint pair) { return min(p.choices.at[pair].x, EXPERTS - 1); }

void main() {
    uint pairs = p.rows * USED;
    for (uint expert = thread(); expert < EXPERTS; expert += THREADS) counts[expert] = 0;
    barrier();
    for (uint pair = thread(); pair < pairs; pair += THREADS) atomicAdd(counts[expert_of(pair)], 1);
    barrier();
    for (uint expert = thread(); expert < EXPERTS; expert += THREADS) {
        uint place = 0, group = 0;
        REPEAT(other, EXPERTS) {
            uint count = other < expert ? counts[other] : 0;
            place += count;
            group += DIV_UP(count, GROUP);
        }
        next_place[expert] = place;
        for (uint done = 0; done < counts[expert]; done += GROUP) {
            p.groups.at[group++] = uvec4(expert, place + done, min(counts[expert] - done, GROUP), 0);
        }
        if (expert == EXPERTS - 1) groups_used = group;
    }
    barrier();
    for (uint pair = thread(); pair < pairs; pair += THREADS) {
        p.order.at[atomicAdd(next_place[expert_of(pair)], 1)] = pair;
    }
    for (uint group = groups_used + thread(); group < p.group_count; group += THREADS) {
        p.groups.at[group] = uvec4(0);
    }
}
