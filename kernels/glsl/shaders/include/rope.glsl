// The rotation of Q and K.
//
// A frequency is a 64-bit fraction of a turn. Multiplying by the position drops whole turns
// exactly, so sine and cosine see a small angle at any depth; a GPU's are only good for those.

#define PAIRS (HEAD_DIM / 2)

// The first TURNED_PAIRS fill the start of a head. The others have the frequency 0, and stay as they are.
uvec2 pair_columns(uint pair) {
    if (NEIGHBOURS == 1) return uvec2(2 * pair, 2 * pair + 1);
    if (TURNED_PAIRS < PAIRS && pair >= TURNED_PAIRS) return uvec2(pair + TURNED_PAIRS, pair + PAIRS);
    return uvec2(pair, pair + TURNED_PAIRS);
}

vec2 rotate(vec2 x, uvec2 frequency, uint position) {
    if (TURNED_PAIRS < PAIRS && frequency == uvec2(0)) return x;
    uint carry, dropped;
    umulExtended(position, frequency.x, carry, dropped);
    precise float angle = float(int(position * frequency.y + carry)) * 1.4629180792671596e-9;
    precise vec2 turn = vec2(cos(angle), sin(angle)) * MAGNITUDE;
    precise vec2 result = vec2(x.x * turn.x - x.y * turn.y, x.x * turn.y + x.y * turn.x);
    return result;
}
