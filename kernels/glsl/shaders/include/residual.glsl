// Adds to the residual and, with NORM, starts the norm that follows.
//
// A norm needs the whole row, which no one workgroup has. But it only scales the row, and a
// product is linear: so this emits the row times the norm's weight, with each block's sum of
// squares, and the next product scales its result. That spares a dispatch for each norm.
//
// Needs lanes.glsl and emit.glsl.

// What the addition needs from memory, fetched early so that the wait overlaps the product.
vec2 fetch_residual(uint vector, uint column) {
    return vec2(p.residual.at[vector * OUT_WIDTH + column], NORM == 1 ? p.norm.at[column] : 0.0);
}

void add_to_residual(uint vector, uint column, vec2 fetched, float value, bool live) {
    precise float sum = fetched.x + value;
    if (live) p.residual.at[vector * OUT_WIDTH + column] = sum;
#if NORM
    precise float square = sum * sum;
    precise float weighted = sum * fetched.y;
    float squares = sum_across(square, 32);
    if (live && column % 32 == 0) p.out_squares.at[(vector * OUT_WIDTH + column) / 32] = squares;
    emit(vector, column, weighted, live);
#endif
}
