// torchvision v2's change of hue of a uint8 tensor, to the same bytes.
//
// Each step is one of torch's float operations, in torchvision's order. The loop has no branches,
// so that the compiler vectorises it.
#include "kernels.h"

typedef union {
    float number;
    int32_t bits;
} Float;

INLINE float choose(bool first, float a, float b) {
    Float x = {a}, y = {b};
    return (Float){.bits = y.bits ^ ((x.bits ^ y.bits) & -(int)first)}.number;
}

INLINE int to_byte(float value) {
    int byte = value * (float)(256 - 1e-3);
    return CLAMP(byte, 0, 255);
}

INLINE void turn_pixels(const uint8_t *restrict in, int64_t step, int64_t band_step,
                        uint8_t *restrict reds, uint8_t *restrict greens, uint8_t *restrict blues,
                        int64_t count, float shift) {
    const float unit = 1.0 / 255;
    for (int64_t at = 0; at < count; at++) {
        int red = in[at * step], green = in[at * step + band_step];
        int blue = in[at * step + 2 * band_step];
        int most = MAX(red, MAX(green, blue)), least = MIN(red, MIN(green, blue));
        float value = most * unit, range = value - least * unit;
        float saturation = range / choose(most == least, 1, value);
        bool reddish = red == most, greenish = green == most;
        float behind = choose(reddish, blue, choose(greenish, red, green)) * unit;
        float ahead = choose(reddish, green, choose(greenish, blue, red)) * unit;
        float divisor = choose(most == least, 1, range);
        float sixths = (value - behind) / divisor + choose(reddish, 0, choose(greenish, 2, 4));
        float hue = (sixths - (value - ahead) / divisor) * (float)(1.0 / 6) + 1;
        hue = hue - (int)hue + shift;
        hue -= (int)hue;
        hue = (hue + choose(hue < 0, 1, 0)) * 6;
        int sector = hue;
        float part = saturation * (hue - sector);
        float low = (1 - saturation) * value;
        float middle = choose(sector & 1, 1 - part, part + (1 - saturation)) * value;
        // A hue that was rounded up to a whole turn is in sector 6, where `middle` is `low`.
        reds[at] =
            to_byte(choose(sector < 3, choose(sector < 1, value, choose(sector < 2, middle, low)),
                           choose(sector < 4, low, choose(sector < 5, middle, value))));
        greens[at] = to_byte(
            choose(sector < 3, choose(sector < 1, middle, value), choose(sector < 4, middle, low)));
        blues[at] = to_byte(
            choose(sector < 3, choose(sector < 2, low, middle), choose(sector < 5, value, middle)));
    }
}

// Reads three bands of `count` pixels, which may be interleaved, and writes them one after another.
KERNEL exact_tensor_hue(const uint8_t *in, uint8_t *out, int64_t count, int64_t interleaved,
                        double shift) {
    if (interleaved)
        turn_pixels(in, 3, 1, out, out + count, out + 2 * count, count, shift);
    else
        turn_pixels(in, 1, count, out, out + count, out + 2 * count, count, shift);
    return 1;
}
