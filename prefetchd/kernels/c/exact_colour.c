// Pillow's conversions between modes, and its blend, to the same bytes.
//
// An image is an array of row addresses. A grey pixel is one byte and any other four. The loops
// have no branches, so that the compiler vectorises them, and they keep Pillow's mix of float and
// double wherever it decides a byte.
#include "kernels.h"

#define CONVERSION(name, In, Out)                                            \
    KERNEL exact_##name(In **in, Out **out, int64_t width, int64_t height) { \
        for (int64_t y = 0; y < height; y++) {                               \
            const In *restrict from = in[y];                                 \
            Out *restrict to = out[y];                                       \
            for (int64_t x = 0; x < width; x++) to[x] = name(from[x]);       \
        }                                                                    \
        return 1;                                                            \
    }

INLINE int choose(bool first, int a, int b) { return b ^ ((a ^ b) & -(int)first); }

INLINE uint8_t rgb_to_grey(uint32_t pixel) {
    uint32_t red = pixel & 255, green = pixel >> 8 & 255, blue = pixel >> 16 & 255;
    return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
}

INLINE uint32_t grey_to_rgb(uint8_t grey) { return grey * 0x010101u | 0xFF000000u; }

INLINE uint32_t rgb_to_hsv(uint32_t pixel) {
    int red = pixel & 255, green = pixel >> 8 & 255, blue = pixel >> 16 & 255;
    int most = MAX(red, MAX(green, blue)), range = most - MIN(red, MIN(green, blue));
    bool reddish = red == most, greenish = green == most;
    int sector = choose(reddish, 0, choose(greenish, 2, 4));
    int behind = most - choose(reddish, blue, choose(greenish, red, green));
    int ahead = most - choose(reddish, green, choose(greenish, blue, red));
    float divisor = range + (range == 0);
    float sixths = (double)sector + behind / divisor - ahead / divisor;
    float turn = sixths * (1 / 6.0) + (double)choose(reddish, behind < ahead, 0);
    int hue = turn * 255.0, saturation = (float)range / (most + (most == 0)) * 255.0;
    return hue | saturation << 8 | most << 16 | (pixel & 0xFF000000u);
}

INLINE uint32_t hsv_to_rgb(uint32_t pixel) {
    int hue = pixel & 255, saturation = pixel >> 8 & 255, value = pixel >> 16 & 255;
    int sector = (hue * 6 * 257 + 257) >> 16;  // This divides by 255.
    float part = (hue * 6 - sector * 255) / 255.0f, share = saturation / 255.0f;
    int least = ((value * (255 - saturation) + 128) * 257) >> 16;
    int falling = value * (1.0 - share * part) + 0.5;
    int rising = value * (1.0 - share * (1.0 - part)) + 0.5;
    int middle = choose(sector & 1, falling, rising);
    int red = choose(sector < 3, choose(sector < 1, value, choose(sector < 2, middle, least)),
                     choose(sector < 4, least, choose(sector < 5, middle, value)));
    int green = choose(sector < 3, choose(sector < 1, middle, value),
                       choose(sector < 4, middle, least));  // At 6, middle is least.
    int blue =
        choose(sector < 3, choose(sector < 2, least, middle), choose(sector < 5, value, middle));
    return red | green << 8 | blue << 16 | (pixel & 0xFF000000u);
}

CONVERSION(rgb_to_grey, uint32_t, uint8_t)
CONVERSION(grey_to_rgb, uint8_t, uint32_t)
CONVERSION(rgb_to_hsv, uint32_t, uint32_t)
CONVERSION(hsv_to_rgb, uint32_t, uint32_t)

// Each row has `size` bytes. `alpha` must be small enough for the sums to fit an int.
KERNEL exact_blend(uint8_t **first, uint8_t **second, uint8_t **out, int64_t size, int64_t height,
                   double alpha) {
    float share = alpha;
    for (int64_t y = 0; y < height; y++) {
        const uint8_t *a = first[y], *b = second[y];
        uint8_t *restrict to = out[y];
        int64_t at = 0;
#if AVX2
        for (; at + 32 <= size; at += 32) {
            __m256i mixed[4];
            for (int part = 0; part < 4; part++) {
                __m256i from = _mm256_cvtepu8_epi32(_mm_loadu_si64(a + at + 8 * part));
                __m256i goal = _mm256_cvtepu8_epi32(_mm_loadu_si64(b + at + 8 * part));
                __m256 step = _mm256_cvtepi32_ps(_mm256_sub_epi32(goal, from)) * share;
                mixed[part] = _mm256_cvttps_epi32(_mm256_cvtepi32_ps(from) + step);
            }
            __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(mixed[0], mixed[1]),
                                                _mm256_packs_epi32(mixed[2], mixed[3]));
            bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            _mm256_storeu_si256((void *)(to + at), bytes);
        }
#endif
        for (; at < size; at++) {
            int mixed = a[at] + share * (b[at] - a[at]);
            to[at] = CLAMP(mixed, 0, 255);
        }
    }
    return 1;
}
