// Adds to the residual and, with NORM, starts the norm that follows.
//
// A norm needs the whole row, which no one workgroup has. But it only scales the row, and a
// product is linear: so this emits the row times the norm's weight, with each block's sum of
// squares, and the next product scales its result. That spares a dispatch for each norm.
//
// With SCALED, each column has a scale for either term and a bias. The three lie side by side, so
// the early fetch of two brings the third into the cache.
//
// Needs lanes.glsl and emit.glsl.

// What the addition needs from memory, fetched early so that the wait overlaps the product.
vec2 fetch_residual(uint vector, uint column) {
    precise float residual = p.residual.at[vector * OUT_WIDTH + column];
#if SCALED
    residual = fma(residual, p.scales.at[3 * column + 1], p.scales.at[3 * column + 2]);
#endif
    return vec2(residual, NORM == 1 ? p.norm.at[column] : 0.0);
}

void add_to_residual(uint vector, uint column, vec2 fetched, float value, bool live) {
#if SCALED
    precise float sum = fma(value, p.scales.at[3 * column], fetched.x);
#else
    precise float sum = fetched.x + value;
#endif
    if (live) p.residual.at[vector * OUT_WIDTH + column] = sum;
#if NORM
    precise float square = sum * sum;
    precise float weighted = sum * fetched.y;
    float squares = sum_across(square, 32);
    if (live && column % 32 == 0) p.out_squares.at[(vector * OUT_WIDTH + column) / 32] = squares;
    emit(vector, column, weighted, live);
#endif
}
