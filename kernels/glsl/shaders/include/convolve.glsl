// The parts of ZAYA1's convolution that take one channel at a time. Needs history.glsl.

// The rows of p.channels.
const uint EARLIER_TAP = 0, CURRENT_TAP = 1, TAP_BIAS = 2, MIXING_BIAS = 3, GAIN = 4;

float of_channel(uint table, uint channel) {
    return p.channels.at[table * QK_CHANNELS + channel];
}

// The first convolution, at the position before the row's and at its own.
vec2 convolved(uint row, uint channel) {
    vec3 x = vec3(before(row, 2, channel), before(row, 1, channel), in_step(row, channel));
    precise vec2 y = of_channel(EARLIER_TAP, channel) * x.xy + of_channel(CURRENT_TAP, channel) * x.yz
        + of_channel(TAP_BIAS, channel);
    return y;
}

// What is added to the second: its bias, and the mean of the head's queries and key.
float offset(uint row, uint head, uint i) {
    const uint group = HEADS / KV_HEADS;
    uint kv_head = head < HEADS ? head / group : head - HEADS;
    precise float queries = 0.0;
    if (head < HEADS) queries = in_step(row, head * HEAD_DIM + i);
    else UNROLL(own, group) queries += p.q.at[(row * HEADS + kv_head * group + own) * HEAD_DIM + i] * (1.0 / group);
    precise float sum = 0.5 * (queries + p.k.at[(row * KV_HEADS + kv_head) * HEAD_DIM + i])
        + of_channel(MIXING_BIAS, head * HEAD_DIM + i);
    return sum;
}

// What gives a head the length sqrt(HEAD_DIM). A length counts as at least f32's epsilon.
float unit_factor(float squares) {
    precise float factor = sqrt(float(HEAD_DIM)) * inversesqrt(max(squares, 1.4210855e-14));
    return factor;
}
