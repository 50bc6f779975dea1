// GELU by the error function, which GLSL lacks. This is formula 7.1.26 of Abramowitz and Stegun,
// good to 1.5e-7.

float gelu(float x) {
    precise float t = 1.0 / (1.0 + 0.3275911 * 0.70710678 * abs(x));
    precise float series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    precise float tail = 0.5 * series * exp(-0.5 * x * x);
    precise float result = x * (x < 0.0 ? tail : 1.0 - tail);
    return result;
}
