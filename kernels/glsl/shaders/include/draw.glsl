// What the host asks of one output row, and what the sampler's passes hand to each other.

const uint WANTS_TOKEN = 1;
const uint COUNTS_DRAWN = 2; // The row's input was drawn here, so the host has not counted it.
const uint MASKED = 4;
const uint SCORES = 8; // The token is `given`: only its log-probability is wanted.

struct Draw {
    uint row;
    uint slot;
    uint flags;
    uint random;
    float coldness; // 1 / temperature, or 0 for the largest logit.
    uint top_k;
    float top_p;
    float deepest; // min_p, as nats below the best.
    float repetition_penalty;
    float frequency_penalty;
    float presence_penalty;
    uint top_logprobs;
    uint adjustments; // Where they start in the step's tables: token, count, bias.
    uint adjustment_count;
    uint mask; // Where it starts in the step's tables: a bit for each token that may be drawn.
    uint given;
};
BUFFER(Draws, Draw, 16);

// One chunk of a row's logits: before penalties, bias and mask, and after.
struct Summary {
    float raw_best;
    uint raw_token;
    float raw_sum; // Of exp(logit - raw_best). NaN if any logit is not finite.
    float best;
    uint token;
    float sum; // Of exp((logit - best) * coldness).
};
BUFFER(Summaries, Summary, 8);
