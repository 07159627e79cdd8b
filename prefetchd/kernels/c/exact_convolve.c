// torchvision's Gaussian blur of a uint8 image, to the same bytes.
//
// Torch sums all of a 2-D kernel's products in floats, row by row with fused operations, and the
// result is rounded to a byte. Two 1-D passes are much less work, and come within a known distance
// of that sum. So only where they end that near to a tie is torch's own sum computed.
#include "kernels.h"

enum { BLOCK = 32, MAX_TAPS = 63, AT_ONCE = 8 };
static const double HALF_STEP = 0x1p-17;  // The most that rounding moves a float below 256.

#if AVX2
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));

typedef struct {
    const float *weights;
    int rows, columns;
} Weights;

typedef struct {
    float weights[MAX_TAPS];
    int first, end;  // The taps that matter.
} Pass;

// Computes torch's sums for several windows at once, since each is one long chain.
static void sum_as_torch(Weights kernel, const float *plane, int64_t stride,
                         const int64_t corners[AT_ONCE], float sums[AT_ONCE]) {
    float partial[AT_ONCE] = {0};
    for (int row = 0; row < kernel.rows; row++, plane += stride)
        for (int column = 0; column < kernel.columns; column++) {
            float weight = kernel.weights[row * kernel.columns + column];
            if (weight == 0) continue;
#pragma GCC unroll 8
            for (int n = 0; n < AT_ONCE; n++)
                partial[n] = fmaf(plane[corners[n] + column], weight, partial[n]);
        }
    memcpy(sums, partial, sizeof partial);
}

static Pass one_axis(const float *weights, int taps, int step, int others, int other_step) {
    Pass pass = {.first = taps};
    for (int tap = 0; tap < taps; tap++) {
        double sum = 0;
        for (int other = 0; other < others; other++)
            sum += weights[tap * step + other * other_step];
        if (sum < 1e-7) continue;
        pass.weights[tap] = sum;
        pass.first = MIN(pass.first, tap);
        pass.end = tap + 1;
    }
    return pass;
}

// Returns how far the two passes can be from torch's sum. No weight may be negative.
static double furthest(Weights kernel, const Pass *across, const Pass *down) {
    double bound = HALF_STEP * (across->end - across->first + down->end - down->first + 6);
    for (int row = 0; row < kernel.rows; row++)
        for (int column = 0; column < kernel.columns; column++) {
            double weight = kernel.weights[row * kernel.columns + column];
            bound += 255 * fabs(weight - (double)down->weights[row] * across->weights[column]);
            bound += MIN(HALF_STEP, 255 * weight);
        }
    return bound;
}

INLINE void run_pass(const Pass *pass, const float *in, int64_t step, float *restrict out) {
    Floats sums[BLOCK / LANES] = {0};
    for (int tap = pass->first; tap < pass->end; tap++)
        for (int part = 0; part < BLOCK / LANES; part++)
            sums[part] += *(const Floats *)(in + tap * step + part * LANES) * pass->weights[tap];
    memcpy(out, sums, sizeof sums);
}

INLINE int64_t reflect(int64_t at, int64_t size) {
    return at < 0 ? -at : MIN(at, 2 * size - 2 - at);
}

typedef struct {
    int64_t band, row, column;
} Strides;

static void pad_band(const uint8_t *in, Strides step, int64_t height, int64_t width, Weights kernel,
                     float *plane, int64_t stride) {
    int reach = kernel.columns / 2;
    for (int64_t y = 0; y < height + kernel.rows - 1; y++) {
        const uint8_t *from = in + reflect(y - kernel.rows / 2, height) * step.row;
        float *restrict to = plane + y * stride + reach;
        if (step.column == 3)
            for (int64_t x = 0; x < width; x++) to[x] = from[3 * x];
        else
            for (int64_t x = 0; x < width; x++) to[x] = from[x];
        for (int x = 1; x <= reach; x++) to[-x] = to[x], to[width - 1 + x] = to[width - 1 - x];
    }
}

// Says whether the first, a middle and the last row of torch's floats are what `sum_as_torch`
// gives.
static bool matches(Weights kernel, const float *plane, int64_t stride, int64_t height,
                    int64_t width, const float *torchs, Strides step) {
    for (int part = 0; part < 3; part++)
        for (int64_t x = 0, y = part * (height - 1) / 2; x < width; x += AT_ONCE) {
            int64_t corners[AT_ONCE];
            float sums[AT_ONCE];
            for (int n = 0; n < AT_ONCE; n++) corners[n] = MIN(x + n, width - 1);
            sum_as_torch(kernel, plane + y * stride, stride, corners, sums);
            for (int n = 0; n < AT_ONCE; n++)
                if (sums[n] != torchs[y * step.row + corners[n] * step.column]) return false;
        }
    return true;
}

// Pixels that the two passes could not decide.
typedef struct {
    int count;
    int64_t corners[AT_ONCE];
    uint8_t *places[AT_ONCE];
} Doubts;

static void settle(Doubts *doubts, Weights kernel, const float *plane, int64_t stride) {
    float sums[AT_ONCE];
    sum_as_torch(kernel, plane, stride, doubts->corners, sums);
    for (int n = 0; n < doubts->count; n++) *doubts->places[n] = (int)rintf(sums[n]);
    doubts->count = 0;
}

static void blur_band(Weights kernel, const float *plane, float *between, int64_t stride,
                      int64_t height, int64_t width, uint8_t *out, Strides step) {
    Pass across = one_axis(kernel.weights, kernel.columns, 1, kernel.rows, kernel.columns);
    Pass down = one_axis(kernel.weights, kernel.rows, kernel.columns, kernel.columns, 1);
    float certain = 0.5 - furthest(kernel, &across, &down);
    for (int64_t y = down.first; y < height + down.end - 1; y++)
        for (int64_t x = 0; x < width; x += BLOCK)
            run_pass(&across, plane + y * stride + x, 1, between + y * stride + x);
    Doubts doubts = {0};
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x += BLOCK) {
            float sums[BLOCK];
            int rounded[BLOCK], doubtful[BLOCK], any = 0;
            run_pass(&down, between + y * stride + x, stride, sums);
            for (int n = 0; n < BLOCK; n++) {
                rounded[n] = sums[n] + 0.5f;
                any |= doubtful[n] = fabsf(sums[n] - rounded[n]) >= certain;
            }
            uint8_t *to = out + y * step.row + x * step.column;
            int count = MIN(width - x, BLOCK);
            for (int n = 0; n < count; n++) to[n * step.column] = rounded[n];
            for (int n = 0; any && n < count; n++) {
                if (!doubtful[n]) continue;
                doubts.corners[doubts.count] = y * stride + x + n;
                doubts.places[doubts.count] = to + n * step.column;
                if (++doubts.count == AT_ONCE) settle(&doubts, kernel, plane, stride);
            }
        }
    settle(&doubts, kernel, plane, stride);
}

// Blurs three bands, reflected at their edges, into the bytes `out`. With `check`, it instead says
// whether the floats `out` are the sums that it takes for torch's. Returns 0 if memory is short.
KERNEL exact_convolve(const uint8_t *in, int64_t in_band, int64_t in_row, int64_t in_column,
                      int64_t height, int64_t width, const float *weights, int64_t rows,
                      int64_t columns, void *out, int64_t out_band, int64_t out_row,
                      int64_t out_column, int64_t check) {
    Weights kernel = {weights, rows, columns};
    Strides from = {in_band, in_row, in_column}, to = {out_band, out_row, out_column};
    int64_t stride = width + columns + BLOCK, size = stride * (height + rows);
    float *plane = calloc(2 * size, sizeof(float));
    bool done = plane;
    for (int band = 0; done && band < 3; band++) {
        pad_band(in + band * from.band, from, height, width, kernel, plane, stride);
        if (check)
            done = matches(kernel, plane, stride, height, width, (float *)out + band * to.band, to);
        else
            blur_band(kernel, plane, plane + size, stride, height, width,
                      (uint8_t *)out + band * to.band, to);
    }
    free(plane);
    return done;
}
