// Moves RGB pixels between Pillow's layout and arrays, and makes torchvision's floats of them.
//
// Pillow's image is an array of row addresses, and its pixel is four bytes, the last unused.
#include "kernels.h"

#if AVX2
#define BOTH_HALVES(...) _mm256_broadcastsi128_si256(_mm_setr_epi8(__VA_ARGS__))

// Eight pixels of `step` bytes, as four bytes each. It reads up to two pixels more.
INLINE __m256i load_eight(const uint8_t *pixels, int step) {
    if (step == 4) return _mm256_loadu_si256((const void *)pixels);
    __m256i halves = _mm256_loadu2_m128i((const void *)(pixels + 12), (const void *)pixels);
    return _mm256_shuffle_epi8(halves,
                               BOTH_HALVES(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1));
}
#endif

// Writes an image as the contiguous array [height, width, 3].
KERNEL exact_pack(uint8_t **in, uint8_t *restrict out, int64_t width, int64_t height) {
    for (int64_t y = 0; y < height; y++, out += 3 * width) {
        const uint8_t *row = in[y];
        int64_t x = 0;
#if AVX2
        const __m256i order = BOTH_HALVES(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
        for (; x + 11 <= width; x += 8) {
            __m256i halves = _mm256_shuffle_epi8(load_eight(row + 4 * x, 4), order);
            halves = _mm256_permutevar8x32_epi32(halves, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7));
            _mm256_storeu_si256((void *)(out + 3 * x), halves);
        }
#endif
        for (; x < width; x++)
            for (int band = 0; band < 3; band++) out[3 * x + band] = row[4 * x + band];
    }
    return 1;
}

INLINE void unpack_row(const uint8_t *in, int64_t step, int64_t band_step, uint32_t *restrict out,
                       int64_t width) {
    int64_t x = 0;
#if AVX2
    for (; step == 3 && band_step == 1 && x + 10 <= width; x += 8)
        _mm256_storeu_si256((void *)(out + x),
                            load_eight(in + 3 * x, 3) | _mm256_set1_epi32(255u << 24));
#endif
    for (; x < width; x++) {
        const uint8_t *pixel = in + x * step;
        out[x] = pixel[0] | pixel[band_step] << 8 | pixel[2 * band_step] << 16 | 255u << 24;
    }
}

// Fills an image from an array [height, width, 3] with any strides.
KERNEL exact_unpack(const uint8_t *in, int64_t row_step, int64_t step, int64_t band_step,
                    uint32_t **out, int64_t width, int64_t height) {
    for (int64_t y = 0; y < height; y++, in += row_step) {
        if (step == 3 && band_step == 1) {
            // The rows of a crop are far apart, and the processor would not fetch them ahead.
            for (int64_t at = 0; y + 2 < height && at < 3 * width; at += 64)
                __builtin_prefetch(in + 2 * row_step + at);
            unpack_row(in, 3, 1, out[y], width);
        } else if (step == 3 && band_step == -1) {
            unpack_row(in, 3, -1, out[y], width);
        } else if (step == 1) {
            unpack_row(in, 1, band_step, out[y], width);
        } else {
            unpack_row(in, step, band_step, out[y], width);
        }
    }
    return 1;
}

// Copies `height` rows of `size` bytes to a contiguous array or, with `back`, from it.
KERNEL exact_copy_rows(uint8_t **rows, uint8_t *array, int64_t size, int64_t height, int64_t back) {
    for (int64_t y = 0; y < height; y++, array += size)
        memcpy(back ? rows[y] : array, back ? array : rows[y], size);
    return 1;
}

INLINE void to_planes(const uint8_t *in, int step, float *restrict out, int64_t count,
                      int64_t plane) {
    int64_t x = 0;
#if AVX2
    for (; x + (step == 4 ? 8 : 10) <= count; x += 8) {
        __m256i pixels = load_eight(in + step * x, step);
        for (int band = 0; band < 3; band++) {
            __m256i values = _mm256_srli_epi32(pixels, 8 * band) & _mm256_set1_epi32(255);
            _mm256_storeu_ps(out + band * plane + x, _mm256_cvtepi32_ps(values) / 255.0f);
        }
    }
#endif
    for (int band = 0; band < 3; band++)
        for (int64_t at = x; at < count; at++)
            out[band * plane + at] = in[step * at + band] / 255.0f;
}

// Writes an image as the floats [3, height, width], divided by 255.
KERNEL exact_image_to_tensor(uint8_t **in, float *out, int64_t width, int64_t height) {
    for (int64_t y = 0; y < height; y++)
        to_planes(in[y], 4, out + y * width, width, width * height);
    return 1;
}

// Writes the bytes [count, 3] as the floats [3, count], divided by 255.
KERNEL exact_array_to_tensor(const uint8_t *in, float *out, int64_t count) {
    to_planes(in, 3, out, count, count);
    return 1;
}

KERNEL exact_scale(const uint8_t *in, float *restrict out, int64_t count, double factor) {
    for (int64_t at = 0; at < count; at++) out[at] = in[at] * (float)factor;
    return 1;
}

// Normalises three bands of `count` floats. `numbers` has their means and then their deviations.
KERNEL exact_normalize(const float *in, float *restrict out, int64_t count, int64_t interleaved,
                       const float *numbers) {
    for (int band = 0; !interleaved && band < 3; band++) {
        float mean = numbers[band], deviation = numbers[3 + band];
        for (int64_t at = band * count; at < (band + 1) * count; at++)
            out[at] = (in[at] - mean) / deviation;
    }
    float means[96], deviations[96];
    for (int at = 0; at < 96; at++)
        means[at] = numbers[at % 3], deviations[at] = numbers[3 + at % 3];
    for (int64_t start = 0; interleaved && start < 3 * count; start += 96)
        for (int64_t at = 0; at < MIN(3 * count - start, 96); at++)
            out[start + at] = (in[start + at] - means[at]) / deviations[at];
    return 1;
}

// Makes each band of `out` the band of `in` that has the given number.
KERNEL exact_permute(uint32_t **in, uint32_t **out, int64_t width, int64_t height, int64_t red,
                     int64_t green, int64_t blue) {
    int first = 8 * red, second = 8 * green, third = 8 * blue;
    for (int64_t y = 0; y < height; y++) {
        const uint32_t *from = in[y];
        uint32_t *restrict to = out[y];
        for (int64_t x = 0; x < width; x++)
            to[x] = (from[x] >> first & 255) | (from[x] >> second & 255) << 8 |
                    (from[x] >> third & 255) << 16 | 255u << 24;
    }
    return 1;
}
