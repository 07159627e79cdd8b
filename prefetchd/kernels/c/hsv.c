// Changes hue, saturation and value in one pass.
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

// The arithmetic below is written once, for one float or for a vector of them.
#if AVX2
typedef __m256 Floats;
INLINE Floats all(float value) { return _mm256_set1_ps(value); }
INLINE Floats least(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats most(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats magnitude(Floats value) { return _mm256_andnot_ps(all(-0.0f), value); }
INLINE Floats signed_as(Floats positive, Floats sign) {
    return _mm256_or_ps(positive, _mm256_and_ps(all(-0.0f), sign));
}
INLINE Floats load_levels(const uint8_t *at) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)at)));
}
INLINE void store_levels(int32_t *at, Floats levels) { store32(at, _mm256_cvttps_epi32(levels)); }
#elif NEON
typedef float32x4_t Floats;
INLINE Floats all(float value) { return vdupq_n_f32(value); }
INLINE Floats least(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Floats most(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Floats magnitude(Floats value) { return vabsq_f32(value); }
INLINE Floats signed_as(Floats positive, Floats sign) {
    return vbslq_f32(vdupq_n_u32(1u << 31), sign, positive);
}
INLINE Floats load_levels(const uint8_t *at) {
    return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vld1_u8(at)))));
}
INLINE void store_levels(int32_t *at, Floats levels) { vst1q_s32(at, vcvtq_s32_f32(levels)); }
#else
typedef float Floats;
INLINE Floats all(float value) { return value; }
INLINE Floats least(Floats a, Floats b) { return MIN(a, b); }
INLINE Floats most(Floats a, Floats b) { return MAX(a, b); }
INLINE Floats magnitude(Floats value) { return fabsf(value); }
INLINE Floats signed_as(Floats positive, Floats sign) { return copysignf(positive, sign); }
INLINE Floats load_levels(const uint8_t *at) { return *at; }
INLINE void store_levels(int32_t *at, Floats levels) { *at = (int32_t)levels; }
#endif
enum { LANES = sizeof(Floats) / sizeof(float) };

INLINE Floats up_to(float limit, Floats value) { return least(most(value, all(0)), all(limit)); }

// Short loops, with few constants each, keep more of the processor busy than one long one.
static void change_strip(uint8_t channels[restrict 3][STRIP + 8], int64_t count, Change change) {
    Floats hues[STRIP / LANES], values[STRIP / LANES], chromas[STRIP / LANES];
    int32_t levels[STRIP];
    for (int64_t n = 0, x = 0; x < count; n++, x += LANES) {
        Floats red = load_levels(channels[0] + x), green = load_levels(channels[1] + x);
        Floats blue = load_levels(channels[2] + x);
        Floats high = most(most(red, green), blue), low = least(least(red, green), blue);
        Floats chroma = high - low;
        Floats from_red = (chroma - low) + (green + blue - red) + change.grey * TINY;
        hues[n] = signed_as(from_red / (chroma + TINY), green - blue);
        chromas[n] = chroma / (high + TINY), values[n] = high;
    }
    for (int64_t n = 0; n < count / LANES; n++) {
        Floats value = up_to(255, values[n] * change.value_gain + change.value_offset);
        chromas[n] =
            value * up_to(1, chromas[n] * change.saturation_gain + change.saturation_offset);
        values[n] = value + 0.5f;
    }
    for (int channel = 0; channel < 3; channel++) {
        for (int64_t n = 0; n < count / LANES; n++) {
            Floats distance = magnitude(3.0f - magnitude(hues[n] + change.turns[channel]));
            store_levels(levels + n * LANES, values[n] - chromas[n] * up_to(1, 2.0f - distance));
        }
        for (int64_t x = 0; x < count; x++) channels[channel][x] = levels[x];
    }
}

KERNEL change_hsv(uint8_t *image, int64_t pitch, int64_t width, int64_t height,
                  const Change *change) {
    uint8_t channels[3][STRIP + 8] = {{0}};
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
