// Changes hue, saturation and value in one pass, which the compiler turns into vector code.
//
// It has only steps that IEEE 754 rounds in one way, so every build gives the same bytes.
#include "rgb.h"

enum { STRIP = 256 };              // Pixels at a time.
static const float TINY = 1e-10f;  // Spares a division by zero, and is lost in any other divisor.

// Hues are sixths of the circle, from -3 to 3, with the first channel's at 0.
typedef struct {
    float turns[3];  // By channel: the turn, less the channel's own hue.
    float saturation_gain, saturation_offset, value_gain, value_offset;
    float grey;  // The hue that grey is taken to have, counted from 0 to 6.
} Change;

INLINE float within(float value, float low, float high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

// One channel's level, for a hue that is counted from that channel's own.
INLINE int32_t shade(float hue, float top, float chroma) {
    return (int32_t)(top - chroma * within(2 - fabsf(3 - fabsf(hue)), 0, 1));
}

static void change_strip(uint8_t channels[restrict 3][STRIP], int64_t count, Change change) {
    const float grey = change.grey * TINY;
    for (int64_t x = 0; x < count; x++) {
        int32_t red = channels[0][x], green = channels[1][x], blue = channels[2][x];
        int32_t high = MAX(MAX(red, green), blue), low = MIN(MIN(red, green), blue);
        float chroma = high - low;
        float from_red = ((high - 2 * low + green + blue - red) + grey) / (chroma + TINY);
        float hue = copysignf(from_red, green - blue);
        float saturation = chroma / (high + TINY) * change.saturation_gain;
        saturation = within(saturation + change.saturation_offset, 0, 1);
        float value = within(high * change.value_gain + change.value_offset, 0, 255);
        for (int n = 0; n < 3; n++) {
            channels[n][x] = shade(hue + change.turns[n], value + 0.5f, value * saturation);
        }
    }
}

KERNEL change_hsv(uint8_t *image, int64_t pitch, int64_t width, int64_t height,
                  const Change *change) {
    uint8_t channels[3][STRIP] = {{0}};
    for (int64_t y = 0; y < height; y++) {
        for (int64_t x = 0; x < width; x += STRIP) {
            uint8_t *pixels = image + y * pitch + 3 * x;
            int64_t count = MIN(STRIP, width - x);
            split_channels(pixels, count, channels[0], channels[1], channels[2]);
            change_strip(channels, (count + 31) & ~31, *change);
            merge_channels(channels[0], channels[1], channels[2], count, pixels);
        }
    }
    return 0;
}
