// Turns levels into normalised floats in one pass, which the compiler makes vector code of.
#include "kernels.h"

enum { PERIOD = 96 };  // Whole pixels of one or three channels, and whole vectors.

KERNEL scale_levels(const uint8_t *restrict levels, int64_t count, const float *gains,
                    const float *biases, int64_t channels, float *restrict out) {
    float gain[PERIOD], bias[PERIOD];
    for (int n = 0; n < PERIOD; n++) gain[n] = gains[n % channels], bias[n] = biases[n % channels];
    for (; count >= PERIOD; count -= PERIOD, levels += PERIOD, out += PERIOD) {
        for (int n = 0; n < PERIOD; n++) out[n] = levels[n] * gain[n] + bias[n];
    }
    for (int n = 0; n < count; n++) out[n] = levels[n] * gain[n] + bias[n];
    return 0;
}
