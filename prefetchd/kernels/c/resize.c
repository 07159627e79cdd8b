// Upright resizing of three-byte pixels by Pillow's triangle and cubic filters.
//
// The output's position p shows the source's `step * p + start`. Where rows are dropped the pass
// down the columns comes first, and otherwise the pass along the rows, so that the slower of the
// two has the fewer rows. Each pass rounds to bytes.
#include "rgb.h"

enum {
    TRIANGLE_BITS = 8,  // Of a weight.
    CUBIC_BITS = 14,
    STRIP = 256,  // Bytes that plain C sums at a time.
    SLACK = 32,   // Bytes after a line that a vector loop may read.
};

typedef struct {
    bool cubic;
    int64_t count;     // Of each output pixel's weights. It is even, with zeros to make it so.
    int64_t length;    // Output pixels.
    int32_t *first;    // By output pixel: its first source pixel.
    int16_t *weights;  // By output pixel, then by source pixel.
    uint64_t *pairs;   // By pair of weights, then by output pixel: the pair's bytes, three times.
} Taps;

static double filter(double distance, bool cubic) {
    double x = fabs(distance);
    if (!cubic) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// `reach` is how far the filter is stretched. The caller frees `pairs`, which holds all three.
static Taps make_taps(double step, double start, double reach, bool cubic, int64_t size,
                      int64_t length) {
    const double support = cubic ? 2 * reach : reach, shrink = 1 / reach;
    const int64_t used = (int64_t)MIN(ceil(2 * support), (double)size), count = used + used % 2;
    Taps taps = {cubic, count, length, NULL, NULL, calloc(length, 6 * count + 4)};
    double *parts = malloc(used * sizeof *parts);
    if (!parts || !taps.pairs) return free(parts), free(taps.pairs), (Taps){0};
    taps.first = (int32_t *)(taps.pairs + length * count / 2);
    taps.weights = (int16_t *)(taps.first + length);
    for (int64_t pixel = 0; pixel < length; pixel++) {
        double centre = CLAMP(step * (pixel + 0.5) + (start - 0.5), -0.5, size - 0.5), total = 0;
        int64_t first = (int64_t)CLAMP(floor(centre - support) + 1, 0.0, (double)(size - used));
        for (int64_t tap = 0; tap < used; tap++) {
            parts[tap] = total += filter((first + tap - centre) * shrink, cubic);
        }
        const double scale = (1 << (cubic ? CUBIC_BITS : TRIANGLE_BITS)) / total;
        taps.first[pixel] = first;
        for (int64_t tap = 0, given = 0; tap < used; tap++) {
            int64_t weight = (int64_t)floor(parts[tap] * scale + 0.5) - given;
            given += weight;
            // A weight of 256 would not fit a byte. With `rounded`, 255 gives the same level.
            taps.weights[pixel * count + tap] = weight = cubic ? weight : MIN(weight, 255);
            taps.pairs[tap / 2 * length + pixel] |=
                (uint8_t)weight * (0x100010001ULL << tap % 2 * 8);
        }
    }
    free(parts);
    return taps;
}

// What is weighed is 127 less each level, which is a signed byte. The triangle's sums then fit 16
// bits, and a lone weight of 255 rounds to the same level as one of 256.
enum { TRIANGLE_BASE = 255 << (TRIANGLE_BITS - 1), CUBIC_BASE = 255 << (CUBIC_BITS - 1) };

INLINE uint8_t rounded(int32_t sum, bool cubic) {
    if (!cubic) return (TRIANGLE_BASE - sum) >> TRIANGLE_BITS;
    return CLAMP((CUBIC_BASE - sum) >> CUBIC_BITS, 0, 255);
}

#if AVX2
// The sums start here, so that their high bytes are `rounded`.
INLINE __m256i no_sums(void) { return _mm256_set1_epi16(TRIANGLE_BASE); }

INLINE __m256i add_pairs(__m256i sums, __m256i weights, __m256i levels) {
    levels = _mm256_xor_si256(levels, _mm256_set1_epi8(127));
    return _mm256_sub_epi16(sums, _mm256_maddubs_epi16(weights, levels));
}

INLINE __m256i high_bytes(__m256i low, __m256i high) {
    return _mm256_packus_epi16(_mm256_srli_epi16(low, 8), _mm256_srli_epi16(high, 8));
}

// Two neighbouring pixels from each of four places, with their levels paired by channel.
INLINE __m256i gather_pairs(const uint8_t *line, const int32_t *first) {
    __m256i low = _mm256_blend_epi32(spread(line + first[0]), spread(line + first[1]), 0x0C);
    __m256i high = _mm256_blend_epi32(spread(line + first[2]), spread(line + first[3]), 0xC0);
    const __m256i order = IN_BOTH_HALVES(0, 3, 1, 4, 2, 5, 6, 7, 8, 11, 9, 12, 10, 13, 14, 15);
    return _mm256_shuffle_epi8(_mm256_blend_epi32(low, high, 0xF0), order);
}
#endif

// Mix `count` rows of `size` bytes into one. A vector loop's last step overlaps the one before.
INLINE void mix_rows(const uint8_t *const *rows, const int16_t *weights, int64_t count, bool cubic,
                     int64_t size, uint8_t *out) {
    int64_t x = 0;
#if AVX2
    for (; !cubic && x < size && size >= 32; x += 32) {
        x = MIN(x, size - 32);
        __m256i low = no_sums(), high = low;
        for (int64_t tap = 0; tap < count; tap += 2) {
            __m256i pair = _mm256_set1_epi16(weights[tap] | weights[tap + 1] << 8);
            __m256i upper = load32(rows[tap] + x), lower = load32(rows[tap + 1] + x);
            low = add_pairs(low, pair, _mm256_unpacklo_epi8(upper, lower));
            high = add_pairs(high, pair, _mm256_unpackhi_epi8(upper, lower));
        }
        store32(out + x, high_bytes(low, high));
    }
#elif NEON
    for (; !cubic && x < size && size >= 8; x += 8) {
        x = MIN(x, size - 8);
        uint16x8_t sums = vdupq_n_u16(TRIANGLE_BASE);
        for (int64_t tap = 0; tap < count; tap++) {
            sums =
                vmlsq_n_u16(sums, vsubl_u8(vdup_n_u8(127), vld1_u8(rows[tap] + x)), weights[tap]);
        }
        vst1_u8(out + x, vshrn_n_u16(sums, 8));
    }
#endif
    for (; x < size; x += STRIP) {
        int32_t sums[STRIP] = {0}, length = MIN(STRIP, size - x);
        for (int64_t tap = 0; tap < count; tap++) {
            for (int n = 0; n < length; n++)
                sums[n] += (int16_t)(127 - rows[tap][x + n]) * weights[tap];
        }
        for (int n = 0; n < length; n++) out[x + n] = rounded(sums[n], cubic);
    }
}

// Resample a line, which has SLACK. Here `taps->first` counts bytes.
INLINE void mix_pixels(const uint8_t *line, const Taps *taps, int64_t count, bool cubic,
                       uint8_t *restrict out) {
    const int64_t length = taps->length;
    const int32_t *first = taps->first;
    int64_t x = 0;
#if AVX2
    for (const uint64_t *pairs = taps->pairs; !cubic && x < length && length >= 8; x += 8) {
        x = MIN(x, length - 8);
        __m256i left = no_sums(), right = left;
        for (int64_t pair = 0; pair < count / 2; pair++) {
            const uint64_t *weights = pairs + pair * length + x;
            left = add_pairs(left, load32(weights), gather_pairs(line + 6 * pair, first + x));
            right =
                add_pairs(right, load32(weights + 4), gather_pairs(line + 6 * pair, first + x + 4));
        }
        store_eight_pixels(out + 3 * x, _mm256_permute4x64_epi64(high_bytes(left, right), 0xD8));
    }
    for (; x < length; x++) {
        const __m128i order = _mm_setr_epi8(0, 3, 1, 4, 2, 5, 6, 7, 0, 0, 0, 0, 0, 0, 0, 0);
        __m128i sums = _mm_setzero_si128();
        for (int64_t tap = 0; tap < count; tap += 2) {
            __m128i levels = _mm_shuffle_epi8(
                _mm_loadl_epi64((const __m128i *)(line + first[x] + 3 * tap)), order);
            int32_t pair;
            memcpy(&pair, taps->weights + x * count + tap, 4);
            levels = _mm_sub_epi16(_mm_set1_epi16(127), _mm_cvtepu8_epi16(levels));
            sums = _mm_add_epi32(sums, _mm_madd_epi16(levels, _mm_set1_epi32(pair)));
        }
        if (cubic) {
            sums = _mm_srai_epi32(_mm_sub_epi32(_mm_set1_epi32(CUBIC_BASE), sums), CUBIC_BITS);
        } else {
            sums =
                _mm_srai_epi32(_mm_sub_epi32(_mm_set1_epi32(TRIANGLE_BASE), sums), TRIANGLE_BITS);
        }
        sums = _mm_packs_epi32(sums, sums);
        int32_t pixel = _mm_cvtsi128_si32(_mm_packus_epi16(sums, sums));
        memcpy(out + 3 * x, &pixel, 3);
    }
#else
    for (; x < length; x++) {
        const int16_t *weights = taps->weights + x * count;
        const uint8_t *levels = line + first[x];
#if NEON
        int32x4_t sums = vdupq_n_s32(0);
        for (int64_t tap = 0; tap < count; tap++) {
            uint16x8_t centred = vsubl_u8(vdup_n_u8(127), vld1_u8(levels + 3 * tap));
            sums = vmlal_n_s16(sums, vget_low_s16(vreinterpretq_s16_u16(centred)), weights[tap]);
        }
#else
        int32_t sums[3] = {0};
        for (int64_t tap = 0; tap < count; tap++) {
            for (int n = 0; n < 3; n++) sums[n] += (127 - levels[3 * tap + n]) * weights[tap];
        }
#endif
        for (int n = 0; n < 3; n++) out[3 * x + n] = rounded(sums[n], cubic);
    }
#endif
}

// With the count known, the inner loops are unrolled.
static void across(const uint8_t *line, const Taps *taps, uint8_t *out) {
    if (taps->cubic && taps->count == 4) return mix_pixels(line, taps, 4, true, out);
    if (taps->cubic) return mix_pixels(line, taps, taps->count, true, out);
    if (taps->count == 2) return mix_pixels(line, taps, 2, false, out);
    if (taps->count == 4) return mix_pixels(line, taps, 4, false, out);
    mix_pixels(line, taps, taps->count, false, out);
}

static void down(const uint8_t *const *restrict rows, const Taps *taps, int64_t y, int64_t size,
                 uint8_t *restrict out) {
    const int16_t *restrict weights = taps->weights + y * taps->count;
    if (taps->cubic) return mix_rows(rows, weights, taps->count, true, size, out);
    if (taps->count == 2) return mix_rows(rows, weights, 2, false, size, out);
    if (taps->count == 4) return mix_rows(rows, weights, 4, false, size, out);
    mix_rows(rows, weights, taps->count, false, size, out);
}

// Rows of the two images are `pitch` bytes apart. Returns -1 if memory ran out.
KERNEL resize(const uint8_t *source, int64_t source_pitch, int64_t source_width,
              int64_t source_height, uint8_t *out, int64_t pitch, int64_t width, int64_t height,
              int64_t cubic, double x_step, double x_start, double x_reach, double y_step,
              double y_start, double y_reach) {
    Taps columns = make_taps(x_step, x_start, x_reach, cubic, source_width, width);
    Taps rows = make_taps(y_step, y_start, y_reach, cubic, source_height, height);
    const bool down_first = fabs(y_step) >= 1;
    const int64_t line_size = 3 * source_width, ring_size = down_first ? 0 : 3 * width * rows.count;
    const uint8_t **inputs = malloc(rows.count * sizeof *inputs);
    int64_t *held =
        calloc(rows.count, sizeof *held);  // By row of the ring: its source row, plus 1.
    uint8_t *line = calloc(line_size + SLACK + ring_size, 1);
    const bool ready = columns.pairs && rows.pairs && inputs && held && line;
    for (int64_t x = 0; ready && x < width; x++) columns.first[x] *= 3;
    for (int64_t y = 0; ready && y < height; y++, out += pitch) {
        for (int64_t tap = 0; tap < rows.count; tap++) {
            int64_t row = MIN(rows.first[y] + tap, source_height - 1);
            inputs[tap] = source + row * source_pitch;
            if (down_first) continue;
            int64_t slot = row % rows.count;
            uint8_t *resampled = line + line_size + SLACK + 3 * width * slot;
            if (held[slot] != row + 1)
                across(memcpy(line, inputs[tap], line_size), &columns, resampled);
            held[slot] = row + 1, inputs[tap] = resampled;
        }
        down(inputs, &rows, y, down_first ? line_size : 3 * width, down_first ? line : out);
        if (down_first) across(line, &columns, out);
    }
    free(columns.pairs), free(rows.pairs), free(inputs), free(held), free(line);
    return ready ? 0 : -1;
}
