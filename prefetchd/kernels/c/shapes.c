// Fills shapes: a convex window with another image's pixels, and a mask from its run lengths.
#include "kernels.h"

// Copy the pixels that `render.stencil` sets. Each side is (a, b, c): the row at y begins b y + c
// inside it, and each pixel adds a. `top` is the first row's y.
KERNEL paste_window(const uint8_t *source, int64_t source_pitch, uint8_t *out, int64_t pitch,
                    int64_t width, int64_t height, const double (*sides)[3], int64_t count,
                    double top) {
    for (int64_t y = 0; y < height; y++) {
        double start = 0, stop = width;
        for (int64_t n = 0; n < count; n++) {
            double slope = sides[n][0], depth = sides[n][1] * (top + y) + sides[n][2];
            if (slope > 0) start = fmax(start, ceil(depth / -slope));
            if (slope < 0) stop = fmin(stop, floor(depth / -slope) + 1);
            if (slope == 0 && depth < 0) stop = 0;
        }
        if (start >= stop) continue;
        int64_t first = 3 * (int64_t)start, size = 3 * (int64_t)stop - first;
        memcpy(out + y * pitch + first, source + y * source_pitch + first, size);
    }
    return 0;
}

// One signed number, of five bits a character.
static int64_t next_number(const uint8_t **text, const uint8_t *end) {
    int64_t value = 0, code = 0x20;
    int shift = 0;
    for (; code & 0x20 && *text < end && shift < 55; shift += 5) {
        code = *(*text)++ - 48;
        value |= (code & 0x1F) << shift;
    }
    return code & 0x10 ? value - (1LL << shift) : value;
}

// Set a contiguous mask of zeros from COCO's compressed run lengths. Returns -1 if they overrun it.
//
// Runs go down the columns. So only their ends are marked, and then each row takes the one above.
KERNEL paint_runs(const uint8_t *text, int64_t size, uint8_t *mask, int64_t width, int64_t height) {
    const uint8_t *text_end = text + size;
    for (int64_t number = 0, begin = 0, last = 0, before = 0; text < text_end; number++) {
        int64_t length = next_number(&text, text_end) + (number > 2 ? before : 0);
        int64_t end = begin + length;
        if (length < 0 || end > height * width) return -1;
        while (number % 2 && begin < end) {
            int64_t x = begin / height, y = begin % height, stop = MIN(y + end - begin, height);
            mask[y * width + x] ^= 1;
            if (stop < height) mask[stop * width + x] ^= 1;
            begin += stop - y;
        }
        begin = end, before = last, last = length;
    }
    for (int64_t y = 1; y < height; y++) {
        const uint8_t *above = mask + (y - 1) * width;
        for (int64_t x = 0; x < width; x++) mask[y * width + x] ^= above[x];
    }
    return 0;
}
