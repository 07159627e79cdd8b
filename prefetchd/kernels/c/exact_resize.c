// Pillow's resize of an RGB image, to the same bytes.
//
// Pillow filters each axis in turn, with weights of 22 fractional bits, and rounds to bytes between
// the two passes. An image is an array of row addresses, and a pixel is four bytes, the last
// unused.
#include "rgb.h"

enum { LANCZOS = 1, BILINEAR = 2, BICUBIC = 3 };  // As Pillow numbers them.
enum { BITS = 22, HALF = 1 << (BITS - 1), LOW_BITS = 11 };

// The weights along one axis. Every output has the same even number of taps, padded with zeros.
typedef struct {
    int taps;
    int *first;        // By output: the input that its first tap reads.
    int32_t *weights;  // By output and tap.
    int16_t *halves;   // By output and pair of taps: both weights' high bits, then their low bits.
} Axis;

static double sinc(double x) { return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI); }

INLINE double filter_at(int filter, double x) {
    double far = fabs(x);
    if (filter == BILINEAR) return far < 1 ? 1 - far : 0;
    if (filter == LANCZOS) return -3 <= x && x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (far < 1) return (1.5 * far - 2.5) * far * far + 1;
    return far < 2 ? (((far - 5) * far + 8) * far - 4) * -0.5 : 0;
}

// Returns false if memory is short, or if a weight lies so near a tie that another compiler or
// maths library might round it the other way.
static bool plan_axis(Axis *axis, int filter, int inputs, float from, float to, int outputs) {
    double scale = (double)(to - from) / outputs, stretch = MAX(scale, 1), shrink = 1 / stretch;
    double reach = (filter == BILINEAR ? 1 : filter == BICUBIC ? 2 : 3) * stretch;
    size_t most = (size_t)ceil(reach) * 2 + 2;
    double *exact = malloc(most * sizeof(double) + outputs * (4 * most + 4));
    if (!exact) return false;
    int32_t *found = (int32_t *)(exact + most), *counts = found + outputs * most;
    axis->first = malloc(outputs * (4 + 8 * most));
    bool certain = axis->first;
    int taps = 2;
    for (int out = 0; certain && out < outputs; out++) {
        double centre = from + (out + 0.5) * scale, sum = 0;
        int first = MAX((int)(centre - reach + 0.5), 0);
        int count = MIN((int)(centre + reach + 0.5), inputs) - first;
        for (int tap = 0; tap < count; tap++)
            sum += exact[tap] = filter_at(filter, (tap + first - centre + 0.5) * shrink);
        certain = count > 0 && sum > 0;
        for (int tap = 0; certain && tap < count; tap++) {
            double scaled = exact[tap] / sum * (1 << BITS);
            int32_t weight = (int32_t)(scaled + copysign(0.5, scaled));
            certain = fabs(scaled - weight) < 0.5 - 1e-6 && abs(weight) < 1 << (BITS + 2);
            found[out * most + tap] = weight;
        }
        axis->first[out] = first;
        counts[out] = count;
        taps = MAX(taps, count + count % 2);
    }
    if ((certain = certain && taps <= inputs)) {
        axis->taps = taps;
        axis->weights = axis->first + outputs;
        axis->halves = (int16_t *)(axis->weights + (size_t)outputs * taps);
    }
    for (int out = 0; certain && out < outputs; out++) {
        int early = MAX(axis->first[out] + taps - inputs, 0);  // No tap may lie past the end.
        axis->first[out] -= early;
        for (int tap = 0; tap < taps; tap++) {
            bool used = tap >= early && tap - early < counts[out];
            int32_t weight = used ? found[out * most + tap - early] : 0;
            int16_t *pair = axis->halves + 2 * ((size_t)out * taps + (tap & ~1)) + tap % 2;
            axis->weights[(size_t)out * taps + tap] = weight;
            pair[0] = weight >> LOW_BITS;
            pair[2] = weight & ((1 << LOW_BITS) - 1);
        }
    }
    free(exact);
    return certain;
}

INLINE uint8_t to_byte(int32_t sum) { return CLAMP(sum >> BITS, 0, 255); }

#if AVX2
typedef struct {
    __m256i high, low;
} Sums;

INLINE Sums no_sums(void) { return (Sums){_mm256_setzero_si256(), _mm256_set1_epi32(HALF)}; }

// Each 32 bits of `values` hold two taps' inputs.
INLINE void add_pair(Sums *sums, __m256i values, const int16_t *halves) {
    int32_t pair[2];
    memcpy(pair, halves, sizeof pair);
    sums->high =
        _mm256_add_epi32(sums->high, _mm256_madd_epi16(values, _mm256_set1_epi32(pair[0])));
    sums->low = _mm256_add_epi32(sums->low, _mm256_madd_epi16(values, _mm256_set1_epi32(pair[1])));
}

INLINE __m256i total(Sums sums) {
    return _mm256_srai_epi32(_mm256_add_epi32(_mm256_slli_epi32(sums.high, LOW_BITS), sums.low),
                             BITS);
}

INLINE __m256i to_bytes(__m256i a, __m256i b, __m256i c, __m256i d) {
    return _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
}

// One output pixel of two rows, a row in each half of the vector.
INLINE __m256i across_two(const Axis *axis, int taps, int x, const uint8_t *upper,
                          const uint8_t *lower) {
    const __m256i front = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, -1, -1, -1, -1));
    const __m256i back = _mm256_or_si256(front, _mm256_set1_epi8(8));
    const int16_t *halves = axis->halves + 2 * (size_t)x * taps;
    size_t at = 4 * (size_t)axis->first[x];
    Sums sums = no_sums();
    for (; taps >= 4; taps -= 4, at += 16, halves += 8) {
        __m256i four = _mm256_loadu2_m128i((const void *)(lower + at), (const void *)(upper + at));
        add_pair(&sums, _mm256_shuffle_epi8(four, front), halves);
        add_pair(&sums, _mm256_shuffle_epi8(four, back), halves + 4);
    }
    if (taps) {
        __m256i two = _mm256_blend_epi32(spread(upper + at), spread(lower + at), 0xF0);
        add_pair(&sums, _mm256_shuffle_epi8(two, front), halves);
    }
    return total(sums);
}
#endif

// Filters two rows along their length. They may be the same row.
INLINE void across_rows(Axis axis, int taps, const uint8_t *in[2], uint8_t *out[2], int width) {
    int done = 0;
#if AVX2
    for (; done + 4 <= width; done += 4) {
        __m256i bytes = to_bytes(across_two(&axis, taps, done, in[0], in[1]),
                                 across_two(&axis, taps, done + 1, in[0], in[1]),
                                 across_two(&axis, taps, done + 2, in[0], in[1]),
                                 across_two(&axis, taps, done + 3, in[0], in[1]));
        _mm256_storeu2_m128i((void *)(out[1] + 4 * done), (void *)(out[0] + 4 * done), bytes);
    }
#endif
    for (int x = done; x < width; x++) {
        const int32_t *weights = axis.weights + (size_t)x * taps;
        for (int row = 0; row < 2; row++) {
            const uint8_t *pixels = in[row] + 4 * (size_t)axis.first[x];
#if NEON
            int32x4_t sums = vdupq_n_s32(HALF);
            for (int tap = 0; tap < taps; tap += 2) {
                int16x8_t two = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(pixels + 4 * tap)));
                sums = vmlaq_n_s32(sums, vmovl_s16(vget_low_s16(two)), weights[tap]);
                sums = vmlaq_n_s32(sums, vmovl_high_s16(two), weights[tap + 1]);
            }
            int16x4_t narrow = vqmovn_s32(vshrq_n_s32(sums, BITS));
            uint8x8_t bytes = vqmovun_s16(vcombine_s16(narrow, narrow));
            uint32_t pixel = vget_lane_u32(vreinterpret_u32_u8(bytes), 0) & 0xFFFFFF;
#else
            int32_t sums[3] = {HALF, HALF, HALF};
            for (int tap = 0; tap < taps; tap++)
                for (int band = 0; band < 3; band++)
                    sums[band] += pixels[4 * tap + band] * weights[tap];
            uint32_t pixel = to_byte(sums[0]) | to_byte(sums[1]) << 8 | to_byte(sums[2]) << 16;
#endif
            memcpy(out[row] + 4 * x, &pixel, 4);
        }
    }
}

// Constant numbers of taps let the compiler unroll the usual cases.
#define BY_TAPS(function, axis, ...)                  \
    switch ((axis).taps) {                            \
        case 2:                                       \
            function(axis, 2, __VA_ARGS__);           \
            break;                                    \
        case 4:                                       \
            function(axis, 4, __VA_ARGS__);           \
            break;                                    \
        case 6:                                       \
            function(axis, 6, __VA_ARGS__);           \
            break;                                    \
        case 8:                                       \
            function(axis, 8, __VA_ARGS__);           \
            break;                                    \
        default:                                      \
            function(axis, (axis).taps, __VA_ARGS__); \
    }

static void across(Axis axis, uint8_t **in, uint8_t **out, int width, int top, int bottom) {
    for (int y = top; y < bottom; y += 2) {
        int next = MIN(y + 1, bottom - 1);
        const uint8_t *from[2] = {in[y], in[next]};
        uint8_t *to[2] = {out[y], out[next]};
        BY_TAPS(across_rows, axis, from, to, width)
    }
}

// Makes output row `y`, of `size` bytes.
INLINE void down_row(Axis axis, int taps, uint8_t **in, uint8_t *restrict out, int y, int size) {
    in += axis.first[y];
#if AVX2
    if (size >= 32) {
        const int16_t *halves = axis.halves + 2 * (size_t)y * taps;
        const __m256i zero = _mm256_setzero_si256();
        for (int start = 0; start < size; start += 32) {
            int at = MIN(start, size - 32);
            Sums a = no_sums(), b = a, c = a, d = a;
            for (int tap = 0; tap < taps; tap += 2) {
                __m256i upper = _mm256_loadu_si256((const void *)(in[tap] + at));
                __m256i lower = _mm256_loadu_si256((const void *)(in[tap + 1] + at));
                __m256i front = _mm256_unpacklo_epi8(upper, lower);
                __m256i back = _mm256_unpackhi_epi8(upper, lower);
                add_pair(&a, _mm256_unpacklo_epi8(front, zero), halves + 2 * tap);
                add_pair(&b, _mm256_unpackhi_epi8(front, zero), halves + 2 * tap);
                add_pair(&c, _mm256_unpacklo_epi8(back, zero), halves + 2 * tap);
                add_pair(&d, _mm256_unpackhi_epi8(back, zero), halves + 2 * tap);
            }
            __m256i bytes = to_bytes(total(a), total(b), total(c), total(d));
            _mm256_storeu_si256((void *)(out + at), bytes & _mm256_set1_epi32(0xFFFFFF));
        }
        return;
    }
#endif
    for (int start = 0; start < size; start += 256) {
        int32_t sums[256], count = MIN(size - start, 256);
        for (int at = 0; at < count; at++) sums[at] = HALF;
        for (int tap = 0; tap < taps; tap++) {
            int32_t weight = axis.weights[(size_t)y * taps + tap];
            for (int at = 0; at < count; at++) sums[at] += in[tap][start + at] * weight;
        }
        for (int at = 0; at < count; at++) out[start + at] = to_byte(at % 4 == 3 ? 0 : sums[at]);
    }
}

static void down(Axis axis, uint8_t **in, uint8_t **out, int width, int top, int bottom) {
    for (int y = top; y < bottom; y++) BY_TAPS(down_row, axis, in, out[y], y, 4 * width)
}

// Runs both passes through a ring of a few rows, which stays in the processor's cache.
static bool both(Axis x, Axis y, uint8_t **in, int in_width, int in_height, uint8_t **out,
                 int width, int height, bool down_first) {
    size_t rows = down_first ? height : in_height,
           size = 4 * (size_t)(down_first ? in_width : width);
    size_t ring = down_first ? 2 : y.taps + 2;
    uint8_t **between = malloc(rows * sizeof(uint8_t *) + ring * size);
    if (!between) return false;
    for (size_t row = 0; row < rows; row++)
        between[row] = (uint8_t *)(between + rows) + row % ring * size;
    for (int row = 0; down_first && row < height; row += 2) {
        down(y, in, between, in_width, row, MIN(row + 2, height));
        across(x, between, out, width, row, MIN(row + 2, height));
    }
    for (int row = 0, made = 0; !down_first && row < height; row++) {
        for (made = MAX(made, y.first[row]); made < y.first[row] + y.taps; made += 2)
            across(x, in, between, width, made, MIN(made + 2, in_height));
        down(y, between, out, width, row, row + 1);
    }
    free(between);
    return true;
}

// Resizes the box of `in` to fill `out`. Returns 0 if Pillow has to do it.
KERNEL exact_resize(uint8_t **in, int64_t in_width, int64_t in_height, uint8_t **out, int64_t width,
                    int64_t height, int64_t filter, int64_t down_first, double left, double top,
                    double right, double bottom) {
    bool in_x = width != in_width || (float)left != 0 || (float)right != width;
    bool in_y = height != in_height || (float)top != 0 || (float)bottom != height;
    Axis x = {0}, y = {0};
    bool done = (in_x || in_y) && (!in_x || plan_axis(&x, filter, in_width, left, right, width)) &&
                (!in_y || plan_axis(&y, filter, in_height, top, bottom, height));
    if (done && in_x && in_y)
        done = both(x, y, in, in_width, in_height, out, width, height, down_first);
    else if (done && in_x)
        across(x, in, out, width, 0, height);
    else if (done)
        down(y, in, out, width, 0, height);
    free(x.first);
    free(y.first);
    return done;
}
