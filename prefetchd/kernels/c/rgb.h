// Moves between rows of three-byte pixels and rows of one channel.
#pragma once

#include "kernels.h"

#if AVX2
INLINE __m256i load32(const void *at) { return _mm256_loadu_si256((const __m256i *)at); }
INLINE void store32(void *at, __m256i value) { _mm256_storeu_si256((__m256i *)at, value); }
#define IN_BOTH_HALVES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

// Takes bytes 0, 3, 6... from the first vector, 1, 4, 7... from the second, and the rest from the
// third, counting in each half.
INLINE __m256i in_turn(__m256i first, __m256i second, __m256i third) {
    const __m256i seconds = IN_BOTH_HALVES(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0);
    const __m256i thirds = IN_BOTH_HALVES(0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0);
    return _mm256_blendv_epi8(_mm256_blendv_epi8(first, second, seconds), third, thirds);
}

// Write 32 pixels.
INLINE void store_pixels(uint8_t *out, __m256i red, __m256i green, __m256i blue) {
    red = _mm256_shuffle_epi8(red,
                              IN_BOTH_HALVES(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5));
    green = _mm256_shuffle_epi8(
        green, IN_BOTH_HALVES(5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10));
    blue = _mm256_shuffle_epi8(
        blue, IN_BOTH_HALVES(10, 5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15));
    __m256i a = in_turn(red, green, blue), b = in_turn(green, blue, red);
    __m256i c = in_turn(blue, red, green);
    store32(out, _mm256_permute2x128_si256(a, b, 0x20));
    store32(out + 32, _mm256_permute2x128_si256(c, a, 0x30));
    store32(out + 64, _mm256_permute2x128_si256(b, c, 0x31));
}

// Write eight pixels, leaving out the fourth byte of each.
INLINE void store_eight_pixels(uint8_t *out, __m256i pixels) {
    pixels = _mm256_shuffle_epi8(
        pixels, IN_BOTH_HALVES(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
    pixels = _mm256_permutevar8x32_epi32(pixels, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
    _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(pixels));
    _mm_storel_epi64((__m128i *)(out + 16), _mm256_extracti128_si256(pixels, 1));
}

// Eight bytes, four times over.
INLINE __m256i spread(const uint8_t *at) {
    int64_t word;
    memcpy(&word, at, 8);
    return _mm256_set1_epi64x(word);
}

// Read 32 pixels.
INLINE void load_pixels(const uint8_t *pixels, __m256i *red, __m256i *green, __m256i *blue) {
    const __m128i *parts = (const __m128i *)pixels;
    __m256i a = _mm256_loadu2_m128i(parts + 3, parts),
            b = _mm256_loadu2_m128i(parts + 4, parts + 1);
    __m256i c = _mm256_loadu2_m128i(parts + 5, parts + 2);
    *red = _mm256_shuffle_epi8(
        in_turn(a, c, b), IN_BOTH_HALVES(0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14, 1, 4, 7, 10, 13));
    *green = _mm256_shuffle_epi8(
        in_turn(b, a, c), IN_BOTH_HALVES(1, 4, 7, 10, 13, 0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14));
    *blue = _mm256_shuffle_epi8(
        in_turn(c, b, a), IN_BOTH_HALVES(2, 5, 8, 11, 14, 1, 4, 7, 10, 13, 0, 3, 6, 9, 12, 15));
}

// Write 32 pixels of four bytes, the last of which is 255.
INLINE void store_padded_pixels(uint8_t *out, __m256i red, __m256i green, __m256i blue) {
    const __m256i full = _mm256_set1_epi8(-1);
    __m256i firsts[] = {_mm256_unpacklo_epi8(red, green), _mm256_unpackhi_epi8(red, green)};
    __m256i lasts[] = {_mm256_unpacklo_epi8(blue, full), _mm256_unpackhi_epi8(blue, full)};
    for (int n = 0; n < 2; n++) {
        __m256i low = _mm256_unpacklo_epi16(firsts[n], lasts[n]);
        __m256i high = _mm256_unpackhi_epi16(firsts[n], lasts[n]);
        store32(out + 32 * n, _mm256_permute2x128_si256(low, high, 0x20));
        store32(out + 32 * n + 64, _mm256_permute2x128_si256(low, high, 0x31));
    }
}
#endif

static inline void merge_channels(const uint8_t *red, const uint8_t *green, const uint8_t *blue,
                                  int64_t count, uint8_t *out) {
    int64_t x = 0;
#if AVX2
    for (; x + 32 <= count; x += 32) {
        store_pixels(out + 3 * x, load32(red + x), load32(green + x), load32(blue + x));
    }
#elif NEON
    for (; x + 16 <= count; x += 16) {
        uint8x16x3_t pixels = {{vld1q_u8(red + x), vld1q_u8(green + x), vld1q_u8(blue + x)}};
        vst3q_u8(out + 3 * x, pixels);
    }
#endif
    for (; x < count; x++) out[3 * x] = red[x], out[3 * x + 1] = green[x], out[3 * x + 2] = blue[x];
}

static inline void split_channels(const uint8_t *pixels, int64_t count, uint8_t *red,
                                  uint8_t *green, uint8_t *blue) {
    int64_t x = 0;
#if AVX2
    for (; x + 32 <= count; x += 32) {
        __m256i reds, greens, blues;
        load_pixels(pixels + 3 * x, &reds, &greens, &blues);
        store32(red + x, reds), store32(green + x, greens), store32(blue + x, blues);
    }
#elif NEON
    for (; x + 16 <= count; x += 16) {
        uint8x16x3_t read = vld3q_u8(pixels + 3 * x);
        vst1q_u8(red + x, read.val[0]), vst1q_u8(green + x, read.val[1]);
        vst1q_u8(blue + x, read.val[2]);
    }
#endif
    for (; x < count; x++) {
        red[x] = pixels[3 * x], green[x] = pixels[3 * x + 1], blue[x] = pixels[3 * x + 2];
    }
}
