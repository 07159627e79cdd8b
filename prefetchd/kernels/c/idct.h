// The inverse DCT of one block, with the whole-number arithmetic of libjpeg's "islow" method.
//
// That method is linear between its two roundings, so each pass here is a product with the matrix
// that it amounts to. Its vector versions keep 16 bits between the passes, and differ from each
// other once those overflow. No photograph comes near that, and `idct` says when a block does.
#pragma once

#include "rgb.h"

// By output 0 to 3: the weights of inputs 0, 4, 2, 6, and of inputs 1, 3, 5, 7. Output 7 - n has
// those of output n, with the last four negated.
// The second table is for half scale, whose four outputs are numbered 0, 1, 6 and 7.
static const int16_t IDCT_WEIGHTS[2][4][8] = {
    {
        {8192, 8192, 10703, 4433, 11363, 9633, 6437, 2260},
        {8192, -8192, 4433, -10704, 9633, -2259, -11362, -6436},
        {8192, -8192, -4433, 10704, 6437, -11362, 2261, 9633},
        {8192, 8192, -10703, -4433, 2260, -6436, 9633, -11363},
    },
    {
        {16384, 0, 15137, -6270, 20995, 7373, -4926, -4176},
        {16384, 0, -15137, 6270, 8697, -17799, 11893, -1730},
    },
};
static const uint8_t IDCT_INPUTS[8] = {0, 4, 2, 6, 1, 3, 5, 7};
static const uint8_t IDCT_PLACES[8] = {0, 4, 2, 5, 1, 6, 3, 7};  // The inverse of IDCT_INPUTS.
enum {
    FIRST_SHIFT = 11,  // Both are one more at half scale.
    SECOND_SHIFT = 18,
    SAFE_BITS = 13,  // Of the magnitudes between the passes.
};

// What is added before a pass's shift. The second pass also centres the levels on 128.
INLINE int idct_rounding(int shift) {
    return (1 << (shift - 1)) + (shift >= SECOND_SHIFT ? 128 << shift : 0);
}

// Where `idct` expects the coefficient, and the quantiser, of that row and column.
INLINE int idct_place(int row, int column) {
#if AVX2
    return IDCT_PLACES[row] / 2 * 16 + 2 * IDCT_PLACES[column] + IDCT_PLACES[row] % 2;
#else
    return 8 * row + column;
#endif
}

#if AVX2
INLINE __m256i weigh(const __m256i pairs[4], bool halved, int output, int pair) {
    const int16_t *weights = IDCT_WEIGHTS[halved][output] + 2 * pair;
    uint32_t both = (uint16_t)weights[0] | (uint32_t)(uint16_t)weights[1] << 16;
    return _mm256_madd_epi16(pairs[pair], _mm256_set1_epi32(both));
}

// Eight transforms at once. Each vector of the result holds two outputs.
INLINE void idct_pass(const __m256i pairs[4], bool halved, int shift, __m256i packed[4]) {
    __m256i out[8] = {0};
#pragma GCC unroll 2
    for (int n = 0; n < 2; n++) {
        __m256i level =
            _mm256_add_epi32(weigh(pairs, halved, n, 0), _mm256_set1_epi32(idct_rounding(shift)));
        __m256i slope = weigh(pairs, halved, n, 1);
#pragma GCC unroll 2
        for (int mirror = 0; mirror < 2 - halved; mirror++) {
            int at = mirror ? 3 - n : n;
            __m256i even = mirror ? _mm256_sub_epi32(level, slope) : _mm256_add_epi32(level, slope);
            __m256i odd =
                _mm256_add_epi32(weigh(pairs, halved, at, 2), weigh(pairs, halved, at, 3));
            out[at] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), shift);
            out[7 - at] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift);
        }
    }
    for (int n = 0; n < 4; n++) packed[n] = _mm256_packs_epi32(out[2 * n], out[2 * n + 1]);
}

#define ALTERNATE(a, b, which) \
    _mm256_castps_si256(_mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), which))

INLINE void store_two_rows(uint8_t *out, int64_t pitch, __m128i rows) {
    int64_t lower = _mm_extract_epi64(rows, 1);
    _mm_storel_epi64((__m128i *)out, rows);
    memcpy(out + pitch, &lower, 8);
}

INLINE bool idct(const int16_t *block, const int16_t *quantisers, bool halved, uint8_t *out,
                 int64_t pitch) {
    __m256i pairs[4], rows[4], columns[4], magnitudes = _mm256_setzero_si256();
    for (int n = 0; n < 4; n++) {
        pairs[n] = _mm256_mullo_epi16(load32(block + 16 * n), load32(quantisers + 16 * n));
    }
    idct_pass(pairs, halved, FIRST_SHIFT + halved, rows);
    for (int n = 0; n < 4; n++) magnitudes = _mm256_or_si256(magnitudes, _mm256_abs_epi16(rows[n]));
    for (int n = 0; n < 2; n++) {
        __m256i upper = n ? ALTERNATE(rows[0], rows[1], 0xDD) : ALTERNATE(rows[0], rows[1], 0x88);
        __m256i lower = n ? ALTERNATE(rows[2], rows[3], 0xDD) : ALTERNATE(rows[2], rows[3], 0x88);
        pairs[n] = _mm256_permute2x128_si256(upper, lower, 0x20);
        pairs[2 + n] = _mm256_permute2x128_si256(upper, lower, 0x31);
    }
    idct_pass(pairs, halved, SECOND_SHIFT + halved, columns);
    const __m256i turn = IN_BOTH_HALVES(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m256i left = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[0], columns[1]), turn);
    __m256i right = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[2], columns[3]), turn);
    __m256i low = _mm256_unpacklo_epi32(left, right), high = _mm256_unpackhi_epi32(left, right);
    store_two_rows(out, pitch, _mm256_castsi256_si128(low));
    store_two_rows(out + 2 * pitch, pitch, _mm256_castsi256_si128(high));
    store_two_rows(out + 4 * pitch, pitch, _mm256_extracti128_si256(low, 1));
    store_two_rows(out + 6 * pitch, pitch, _mm256_extracti128_si256(high, 1));
    return _mm256_testz_si256(magnitudes, _mm256_set1_epi16(-(1 << SAFE_BITS)));
}
#elif NEON
// Eight transforms at once, in place.
INLINE void idct_pass(int16x8_t lines[8], bool halved, int shift) {
    int16x4_t halves[2][8];
    for (int half = 0; half < 2; half++) {
        for (int n = 0; n < 4; n++) {
            int32x4_t sums[2] = {vdupq_n_s32(idct_rounding(shift)), vdupq_n_s32(0)},
                      by = vdupq_n_s32(-shift);
            for (int k = 0; k < 8; k++) {
                int16x8_t line = lines[IDCT_INPUTS[k]];
                int16x4_t input = half ? vget_high_s16(line) : vget_low_s16(line);
                sums[k / 4] = vmlal_n_s16(sums[k / 4], input, IDCT_WEIGHTS[halved][n][k]);
            }
            halves[half][n] = vqmovn_s32(vshlq_s32(vaddq_s32(sums[0], sums[1]), by));
            halves[half][7 - n] = vqmovn_s32(vshlq_s32(vsubq_s32(sums[0], sums[1]), by));
        }
    }
    for (int n = 0; n < 8; n++) lines[n] = vcombine_s16(halves[0][n], halves[1][n]);
}

INLINE void transpose(int16x8_t lines[8]) {
    for (int round = 0; round < 3; round++) {
        int16x8x2_t zipped[4];
        for (int n = 0; n < 4; n++) zipped[n] = vzipq_s16(lines[n], lines[4 + n]);
        for (int n = 0; n < 8; n++) lines[n] = zipped[n / 2].val[n % 2];
    }
}

INLINE bool idct(const int16_t *block, const int16_t *quantisers, bool halved, uint8_t *out,
                 int64_t pitch) {
    int16x8_t lines[8], magnitudes = vdupq_n_s16(0);
    for (int n = 0; n < 8; n++) {
        lines[n] = vmulq_s16(vld1q_s16(block + 8 * n), vld1q_s16(quantisers + 8 * n));
    }
    idct_pass(lines, halved, FIRST_SHIFT + halved);
    for (int n = 0; n < 8; n++) magnitudes = vmaxq_s16(magnitudes, vqabsq_s16(lines[n]));
    transpose(lines);
    idct_pass(lines, halved, SECOND_SHIFT + halved);
    transpose(lines);
    for (int n = 0; n < 8; n++) vst1_u8(out + n * pitch, vqmovun_s16(lines[n]));
    return vmaxvq_s16(magnitudes) < 1 << SAFE_BITS;
}
#else
// Transform the columns of `in` into the rows of `out`.
INLINE void idct_pass(const int16_t *in, bool halved, int shift, int16_t *out) {
    for (int n = 0; n < 4; n++) {
        uint32_t sums[2][8] = {{0}};  // They may wrap around, as vector registers do.
        for (int k = 0; k < 8; k++) {
            const int16_t *line = in + 8 * IDCT_INPUTS[k];
            for (int x = 0; x < 8; x++) sums[k / 4][x] += line[x] * IDCT_WEIGHTS[halved][n][k];
        }
        for (int x = 0; x < 8; x++) {
            uint32_t even = sums[0][x] + idct_rounding(shift), odd = sums[1][x];
            out[8 * x + n] = CLAMP((int32_t)(even + odd) >> shift, -INT16_MAX, INT16_MAX);
            out[8 * x + 7 - n] = CLAMP((int32_t)(even - odd) >> shift, -INT16_MAX, INT16_MAX);
        }
    }
}

INLINE bool idct(const int16_t *block, const int16_t *quantisers, bool halved, uint8_t *out,
                 int64_t pitch) {
    int16_t values[64], turned[64];
    int magnitudes = 0;
    for (int n = 0; n < 64; n++) values[n] = (int16_t)(block[n] * quantisers[n]);
    idct_pass(values, halved, FIRST_SHIFT + halved, turned);
    for (int n = 0; n < 64; n++) magnitudes |= abs(turned[n]);
    idct_pass(turned, halved, SECOND_SHIFT + halved, values);
    for (int y = 0; y < 8; y++) {
        for (int x = 0; x < 8; x++) out[y * pitch + x] = CLAMP(values[8 * y + x], 0, 255);
    }
    return magnitudes < 1 << SAFE_BITS;
}
#endif

// As `idct`, for 4 by 4 samples.
INLINE bool half_idct(const int16_t *block, const int16_t *quantisers, uint8_t *out,
                      int64_t pitch) {
    uint8_t samples[8][8];
    bool safe = idct(block, quantisers, true, samples[0], 8);
    for (int y = 0; y < 4; y++) {
        const uint8_t *row = samples[y < 2 ? y : y + 4];
        memcpy(out + y * pitch, row, 2);
        memcpy(out + y * pitch + 2, row + 6, 2);
    }
    return safe;
}

// The two outputs, at quarter scale, of inputs 0, 1, 3, 5 and 7.
INLINE void quarter_pass(const int64_t in[5], int shift, int64_t *first, int64_t *second) {
    int64_t even = in[0] * 32768 + idct_rounding(shift);
    int64_t odd = in[1] * 29692 - in[2] * 10426 + in[3] * 6967 - in[4] * 5906;
    *first = (even + odd) >> shift, *second = (even - odd) >> shift;
}

// As `idct`, for 2 by 2 samples.
INLINE bool quarter_idct(const int16_t *block, const int16_t *quantisers, uint8_t *out,
                         int64_t pitch) {
    static const int used[5] = {0, 1, 3, 5, 7};
    int64_t rows[2][5], magnitudes = 0;
    for (int x = 0; x < 5; x++) {
        int64_t column[5];
        for (int y = 0; y < 5; y++) {
            int place = idct_place(used[y], used[x]);
            column[y] = (int16_t)(block[place] * quantisers[place]);
        }
        quarter_pass(column, FIRST_SHIFT + 2, &rows[0][x], &rows[1][x]);
        magnitudes |= llabs(rows[0][x]) | llabs(rows[1][x]);
    }
    for (int y = 0; y < 2; y++) {
        int64_t left, right;
        quarter_pass(rows[y], SECOND_SHIFT + 2, &left, &right);
        out[y * pitch] = CLAMP(left, 0, 255), out[y * pitch + 1] = CLAMP(right, 0, 255);
    }
    return magnitudes < 1 << SAFE_BITS;
}
