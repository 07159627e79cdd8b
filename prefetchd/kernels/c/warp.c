// Bilinear sampling of three-byte pixels through any affine map, and the mixing of two images.
//
// Positions are 65536ths of a pixel, and weights 128ths. As in `resize.c`, what is weighed is 127
// less each level.
#include "rgb.h"

enum { BASE = 255 << 6 };

typedef struct {
    const uint8_t *pixels;
    int32_t pitch, width, height;
} Source;

// The first of the two pixels around a position, and the second's weight. Edges are repeated.
INLINE int32_t locate(int32_t position, int32_t size, int32_t *weight) {
    position = CLAMP(position, 0, (size - 1) << 16);
    int32_t first = MIN(position >> 16, size - 2);
    *weight = (position - (first << 16) + 256) >> 9;
    return first;
}

#if AVX2
INLINE __m256i locate_eight(__m256i positions, int32_t size, __m256i *weights) {
    positions = _mm256_max_epi32(positions, _mm256_setzero_si256());
    positions = _mm256_min_epi32(positions, _mm256_set1_epi32((size - 1) << 16));
    __m256i first = _mm256_min_epi32(_mm256_srli_epi32(positions, 16), _mm256_set1_epi32(size - 2));
    __m256i rest = _mm256_sub_epi32(positions, _mm256_slli_epi32(first, 16));
    *weights = _mm256_srli_epi32(_mm256_add_epi32(rest, _mm256_set1_epi32(256)), 9);
    return first;
}

// The words at offsets 0, 1, 4 and 5 of a list, of which those bytes are kept and weighed in pairs.
INLINE __m256i weigh_four(const uint8_t *pixels, const int32_t *offsets, __m256i order,
                          __m256i weights) {
    __m256i low =
        _mm256_blend_epi32(spread(pixels + offsets[0]), spread(pixels + offsets[1]), 0x0C);
    __m256i high =
        _mm256_blend_epi32(spread(pixels + offsets[4]), spread(pixels + offsets[5]), 0xC0);
    __m256i levels = _mm256_shuffle_epi8(_mm256_blend_epi32(low, high, 0xF0), order);
    return _mm256_maddubs_epi16(weights, _mm256_xor_si256(levels, _mm256_set1_epi8(127)));
}

// Eight bytes are read for six, so the lower row's begin early, to stay inside the source.
INLINE void sample_eight(Source source, const int32_t *offsets, __m256i across, __m256i down,
                         uint8_t *out) {
    const __m256i upper = IN_BOTH_HALVES(0, 3, 1, 4, 2, 5, 0, 0, 8, 11, 9, 12, 10, 13, 0, 0);
    const __m256i lower = _mm256_add_epi8(upper, _mm256_set1_epi8(2));
    __m256i levels[2];
    for (int n = 0; n < 2; n++) {
        const __m256i each =
            _mm256_add_epi8(IN_BOTH_HALVES(0, 1, 0, 1, 0, 1, 0, 1, 4, 5, 4, 5, 4, 5, 4, 5),
                            _mm256_set1_epi8(8 * n));
        __m256i weights = _mm256_shuffle_epi8(across, each);
        __m256i top = weigh_four(source.pixels, offsets + 2 * n, upper, weights);
        __m256i bottom =
            weigh_four(source.pixels + source.pitch - 2, offsets + 2 * n, lower, weights);
        __m256i step =
            _mm256_mulhrs_epi16(_mm256_sub_epi16(top, bottom), _mm256_shuffle_epi8(down, each));
        levels[n] = _mm256_srli_epi16(
            _mm256_sub_epi16(_mm256_set1_epi16(BASE), _mm256_add_epi16(top, step)), 7);
    }
    store_eight_pixels(out, _mm256_packus_epi16(levels[0], levels[1]));
}
#endif

static void warp_row(Source source, int32_t x, int32_t y, int32_t dx, int32_t dy, int32_t count,
                     uint8_t *out) {
    int32_t done = 0;
#if AVX2
    enum { STRIP = 16 };  // Vectors whose places are found before any is read.
    const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    for (; done < count && count >= 8; done += 8 * STRIP) {
        __m256i across[STRIP], down[STRIP];
        int32_t offsets[STRIP][8], vectors = MIN(STRIP, (count - done + 7) / 8);
        for (int n = 0; n < vectors; n++) {
            __m256i at = _mm256_add_epi32(lanes, _mm256_set1_epi32(MIN(done + 8 * n, count - 8))),
                    right, below;
            __m256i xs = _mm256_add_epi32(_mm256_set1_epi32(x),
                                          _mm256_mullo_epi32(at, _mm256_set1_epi32(dx)));
            __m256i ys = _mm256_add_epi32(_mm256_set1_epi32(y),
                                          _mm256_mullo_epi32(at, _mm256_set1_epi32(dy)));
            __m256i columns =
                _mm256_madd_epi16(locate_eight(xs, source.width, &right), _mm256_set1_epi32(3));
            __m256i rows = _mm256_mullo_epi32(locate_eight(ys, source.height, &below),
                                              _mm256_set1_epi32(source.pitch));
            store32(offsets[n], _mm256_add_epi32(rows, columns));
            across[n] = _mm256_or_si256(_mm256_sub_epi32(_mm256_set1_epi32(128), right),
                                        _mm256_slli_epi32(right, 8));
            down[n] = _mm256_mullo_epi16(below, _mm256_set1_epi32((uint16_t)-256));
        }
        for (int n = 0; n < vectors; n++) {
            sample_eight(source, offsets[n], across[n], down[n],
                         out + 3 * MIN(done + 8 * n, count - 8));
        }
    }
#endif
    for (; done < count; done++) {
        int32_t right, below, row = locate(y + done * dy, source.height, &below);
        const uint8_t *upper =
            source.pixels + row * source.pitch + 3 * locate(x + done * dx, source.width, &right);
#if NEON
        uint8x8_t rows[] = {vld1_u8(upper),
                            vext_u8(vld1_u8(upper + source.pitch - 2), vdup_n_u8(0), 2)};
        int16x4_t sums[2];
        for (int n = 0; n < 2; n++) {
            int16x8_t levels = vreinterpretq_s16_u16(vsubl_u8(vdup_n_u8(127), rows[n]));
            sums[n] = vmla_n_s16(vmul_n_s16(vget_low_s16(levels), 128 - right),
                                 vget_low_s16(vextq_s16(levels, levels, 3)), right);
        }
        int16x4_t sum = vadd_s16(sums[0], vqrdmulh_n_s16(vsub_s16(sums[0], sums[1]), -256 * below));
        int16x4_t levels = vshr_n_s16(vsub_s16(vdup_n_s16(BASE), sum), 7);
        for (int n = 0; n < 3; n++) out[3 * done + n] = levels[n];
#else
        for (int n = 0; n < 3; n++) {
            const uint8_t *lower = upper + source.pitch;
            int top = 127 * 128 - upper[n] * (128 - right) - upper[3 + n] * right;
            int bottom = 127 * 128 - lower[n] * (128 - right) - lower[3 + n] * right;
            out[3 * done + n] = (BASE - top - (((bottom - top) * below + 64) >> 7)) >> 7;
        }
#endif
    }
}

// The output's pixel (x, y) shows the source's (a x + b y + c, d x + e y + f). Python's `can_warp`
// has the limits that keep all of this within 32 bits.
KERNEL warp(const uint8_t *pixels, int64_t source_pitch, int64_t source_width,
            int64_t source_height, uint8_t *out, int64_t pitch, int64_t width, int64_t height,
            double a, double b, double c, double d, double e, double f) {
    Source source = {pixels, source_pitch, source_width, source_height};
    for (int64_t y = 0; y < height; y++) {
        warp_row(source, rint((b * y + c) * 65536), rint((e * y + f) * 65536), rint(a * 65536),
                 rint(d * 65536), width, out + y * pitch);
    }
    return 0;
}

// Mix another image into `out`, which keeps `weight` 256ths.
KERNEL blend(const uint8_t *restrict other, int64_t other_pitch, uint8_t *restrict out,
             int64_t pitch, int64_t width, int64_t height, int64_t weight) {
    const uint16_t kept = weight, taken = 256 - weight;
    for (int64_t y = 0; y < height; y++, out += pitch, other += other_pitch) {
        for (int64_t x = 0; x < 3 * width; x++)
            out[x] = (uint16_t)(out[x] * kept + other[x] * taken + 128) >> 8;
    }
    return 0;
}
