// Pillow's bilinear and bicubic affine transforms of an RGB image, to the same bytes.
//
// An image is an array of row addresses, and a pixel is four bytes, the last unused. Pillow
// interpolates in doubles and truncates, so the order of every operation here matters.
#include "kernels.h"

// A pixel's four bytes, as the compiler's portable vectors.
typedef int32_t Whole __attribute__((vector_size(16)));
typedef double Real __attribute__((vector_size(32)));

INLINE Whole load(const uint8_t *pixel) {
#if AVX2
    return (Whole)_mm_cvtepu8_epi32(_mm_loadu_si32(pixel));
#else
    return (Whole){pixel[0], pixel[1], pixel[2], pixel[3]};
#endif
}

// These are macros since not every build can pass a Real to a function.
#if AVX2
#define REAL(whole) ((Real)_mm256_cvtepi32_pd((__m128i)(whole)))
#else
#define REAL(whole) __builtin_convertvector(whole, Real)
#endif
#define SAME(real) (real)
#define CUBIC(as_real, a, b, c, d, t) \
    (as_real(b) +                     \
     (t) * (as_real(c - a) + (t) * (as_real(2 * (a - b) + c - d) + (t) * as_real(b - a - c + d))))

INLINE void store(uint8_t *pixel, Whole bands) {
#if AVX2
    __m128i shorts = _mm_packs_epi32((__m128i)bands, (__m128i)bands);
    uint32_t bytes = _mm_cvtsi128_si32(_mm_packus_epi16(shorts, shorts));
    memcpy(pixel, &bytes, 3);
#else
    for (int band = 0; band < 3; band++) pixel[band] = CLAMP(bands[band], 0, 255);
#endif
}

// Interpolates between `taps` pixels of a row, from column `x`. Past the ends, the ends repeat.
INLINE void along_row(Real *value, int taps, const uint8_t *row, int x, int width, double t) {
    Whole near[4];
    if (x >= 0 && x + taps <= width)
        for (int tap = 0; tap < taps; tap++) near[tap] = load(row + 4 * (x + tap));
    else
        for (int tap = 0; tap < taps; tap++)
            near[tap] = load(row + 4 * CLAMP(x + tap, 0, width - 1));
    if (t == 0)
        *value = REAL(near[taps / 2 - 1]);
    else if (taps == 2)
        *value = REAL(near[0]) + REAL(near[1] - near[0]) * t;
    else
        *value = CUBIC(REAL, near[0], near[1], near[2], near[3], t);
}

INLINE void sample(uint8_t *pixel, int taps, uint8_t **in, int width, int height, double x,
                   double y) {
    double left = floor(x), top = floor(y), dx = x - left, dy = y - top;
    int column = (int)left - (taps / 2 - 1), row = (int)top - (taps / 2 - 1);
    Real rows[4], value;
    if (dy == 0) {  // As in every shear or shift along the rows.
        along_row(&value, taps, in[(int)top], column, width, dx);
    } else {
#pragma GCC unroll 4
        for (int tap = 0; tap < taps; tap++)
            along_row(&rows[tap], taps, in[CLAMP(row + tap, 0, height - 1)], column, width, dx);
        if (taps == 2)
            value = rows[0] + (rows[1] - rows[0]) * dy;
        else
            value = CUBIC(SAME, rows[0], rows[1], rows[2], rows[3], dy);
    }
    store(pixel, __builtin_convertvector(value, Whole));
}

// The finite `matrix` maps output to input. Pixels that fall outside are zeroed only with `clear`.
KERNEL exact_affine(uint8_t **in, int64_t in_width, int64_t in_height, uint8_t **out, int64_t width,
                    int64_t height, const double *restrict matrix, int64_t cubic, int64_t clear) {
    for (int row = 0; row < height; row++) {
        uint8_t *pixel = out[row];
        double x_of_row = matrix[1] * (row + 0.5), y_of_row = matrix[4] * (row + 0.5);
        for (int column = 0; column < width; column++, pixel += 4) {
            double x = matrix[0] * (column + 0.5) + x_of_row + matrix[2];
            double y = matrix[3] * (column + 0.5) + y_of_row + matrix[5];
            if (!(x >= 0 && x < in_width && y >= 0 && y < in_height)) {
                if (clear) memset(pixel, 0, 4);
            } else if (cubic) {
                sample(pixel, 4, in, in_width, in_height, x - 0.5, y - 0.5);
            } else {
                sample(pixel, 2, in, in_width, in_height, x - 0.5, y - 0.5);
            }
        }
    }
    return 1;
}
