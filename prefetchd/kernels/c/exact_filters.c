// Pillow's Gaussian blur and 3 × 3 filters of an RGB image, to the same bytes.
//
// An image is an array of row addresses, and a pixel is four bytes, the last unused.
#include "kernels.h"

enum { PASSES = 3, MAX_RADIUS = 12 };

// A box filter whose width need not be whole: two more pixels, outside it, have a lesser weight.
typedef struct {
    int radius;
    uint32_t inner, outer;  // With 24 fractional bits.
} Box;

// Finds the box that, run three times, has this standard deviation. The formulas are those of
// Gwosdek and others, "Theoretical foundations of Gaussian convolution by extended box filtering".
static Box box_for(float deviation) {
    float variance = deviation * deviation / PASSES, length = sqrt(12.0 * variance + 1.0);
    float whole = floor((length - 1.0) / 2.0);
    float part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance);
    float radius = whole + part / (6 * (variance - (whole + 1) * (whole + 1)));
    uint32_t inner = (1 << 24) / (radius * 2 + 1);
    return (Box){radius, inner, ((1 << 24) - ((int)radius * 2 + 1) * inner) / 2};
}

INLINE void mix_lines(Box box, int radius, uint8_t *const *lines, uint8_t *restrict out, int size) {
    for (int start = 0; start < size; start += 512) {
        int count = MIN(size - start, 512);
        uint16_t sums[512];
        const uint8_t *before = lines[0] + start, *after = lines[2 * radius + 2] + start;
        const uint8_t *last = lines[2 * radius + 1] + start;
        for (int line = 1; line < 2 * radius; line += 2) {
            const uint8_t *a = lines[line] + start, *b = lines[line + 1] + start;
            for (int at = 0; at < count; at++) sums[at] = (line > 1 ? sums[at] : 0) + a[at] + b[at];
        }
        for (int at = 0; at < count; at++) {
            uint16_t inside = (radius ? sums[at] : 0) + last[at], outside = before[at] + after[at];
            out[start + at] = (inside * box.inner + outside * box.outer + (1 << 23)) >> 24;
        }
    }
}

// Weighs the box's 2 × radius + 3 lines into one.
static void mix(Box box, uint8_t *const *lines, uint8_t *out, int size) {
    if (box.radius == 0)
        mix_lines(box, 0, lines, out, size);
    else
        mix_lines(box, box.radius, lines, out, size);
}

// Returns 0 if Pillow has to do it. The deviations must be positive and finite.
KERNEL exact_blur(uint8_t **in, uint8_t **out, int64_t width, int64_t height, double across,
                  double down) {
    Box x_box = box_for(across), y_box = box_for(down);
    if (MAX(x_box.radius, y_box.radius) > MAX_RADIUS) return 0;
    int64_t size = 4 * width, reach = x_box.radius + 1;
    uint8_t *spare = malloc(size * (height + 1) + 8 * reach), *lines[2 * MAX_RADIUS + 3];
    if (!spare) return 0;
    uint8_t *padded = spare + size * height;
    for (int line = 0; line <= 2 * reach; line++) lines[line] = padded + 4 * line;
    for (int64_t y = 0; y < height; y++) {
        for (int pass = 0; pass < PASSES; pass++) {
            const uint8_t *row = pass ? spare + y * size : in[y];
            memcpy(padded + 4 * reach, row, size);
            for (int x = 0; x < reach; x++) {
                memcpy(padded + 4 * x, row, 4);
                memcpy(padded + 4 * (reach + x) + size, row + size - 4, 4);
            }
            mix(x_box, lines, spare + y * size, size);
        }
    }
    reach = y_box.radius + 1;
    for (int pass = 0; pass < PASSES; pass++) {  // To `out`, back to `spare`, and to `out` again.
        for (int64_t y = 0; y < height; y++) {
            for (int line = 0; line <= 2 * reach; line++) {
                int64_t row = CLAMP(y + line - reach, 0, height - 1);
                lines[line] = pass % 2 ? out[row] : spare + row * size;
            }
            mix(y_box, lines, pass % 2 ? spare + y * size : out[y], size);
        }
    }
    free(spare);
    return 1;
}

INLINE float weigh_three(const uint8_t *row, int64_t at, const float *weights) {
    return row[at - 4] * weights[0] + row[at] * weights[1] + row[at + 4] * weights[2];
}

// The nine weights begin with the lowest row's. The outermost pixels are copied.
KERNEL exact_filter(uint8_t **in, uint8_t **out, int64_t width, int64_t height,
                    const float *restrict weights, double offset) {
    float start = (float)offset + 0.5;
    int64_t size = 4 * width;
    for (int64_t y = 0; y < height; y++) {
        uint8_t *restrict to = out[y];
        memcpy(to, in[y], size);
        if (y == 0 || y == height - 1) continue;
        const uint8_t *above = in[y - 1], *row = in[y], *below = in[y + 1];
        for (int at = 4; at < size - 4; at++) {
            int sum = start + weigh_three(below, at, weights) + weigh_three(row, at, weights + 3) +
                      weigh_three(above, at, weights + 6);
            to[at] = CLAMP(sum, 0, 255) & -((at & 3) != 3);
        }
    }
    return 1;
}
