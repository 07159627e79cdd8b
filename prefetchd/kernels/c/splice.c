// Copies a rectangle of a JPEG's MCUs into a smaller JPEG, by means of its seek points.
#include "walk.h"

enum {
    MCU_BYTES = MAX_BLOCKS * BLOCK_BYTES + 16,
    ADDED_BYTES = FIRST_AC * (5 + 16 + 255) + 6,  // The most that `write_header` adds.
    // libjpeg-turbo uses its fast Huffman decoder only while 512 bytes are left for each block.
    TRAILING_BYTES = MAX_BLOCKS * 512,
};

typedef struct {
    Walker walker;
    const uint8_t *points;
    int64_t stride, left, top, right, bottom;
    int spare_codes[FIRST_AC];  // By DC table: the first of the codes that are added to it.
    uint8_t *joined;            // The new stream, of `bit` bits so far.
    int64_t bit;
} Splice;

static void store_word(uint8_t *at, uint64_t word) {
    word = __builtin_bswap64(word);
    memcpy(at, &word, 8);
}

// Append from 1 to 56 bits, spoiling those after them.
static void put(Splice *splice, uint64_t value, int count) {
    uint8_t *at = splice->joined + (splice->bit >> 3);
    int used = splice->bit & 7;
    uint64_t kept = used ? *at >> (8 - used) : 0;
    store_word(at, (kept << count | value) << (64 - used - count));
    splice->bit += count;
}

// Append the old stream's bits from `start` to `stop`.
static void copy(Splice *splice, int64_t start, int64_t stop) {
    const uint8_t *source = splice->walker.stream.bytes;
    int odd = MIN(stop - start, -splice->bit & 7);
    if (odd) put(splice, peek(source, start) >> (64 - odd), odd);
    uint8_t *at = splice->joined + (splice->bit >> 3);
    for (int64_t bit = start + odd; bit < stop; bit += 56, at += 7)
        store_word(at, peek(source, bit));
    splice->bit += stop - start - odd;
}

// As `walk`, but from the last recorded point on the way.
static int64_t seek(const Splice *splice, int64_t point, int64_t mcu, int64_t goal) {
    const Scan *scan = &splice->walker.scan;
    int64_t row = goal / scan->columns, column = goal % scan->columns;
    int64_t behind = column % splice->stride;
    if (goal - behind >= mcu) {
        point = load_point(splice->points, point_index(scan, splice->stride, row, column - behind));
        mcu = goal - behind;
    }
    return walk(&splice->walker, point, mcu, goal);
}

// Append one MCU for a decoder whose predictions are those of `previous`. Returns the next point.
static int64_t recode(Splice *splice, int64_t point, int64_t previous) {
    const Scan *scan = &splice->walker.scan;
    int dcs[] = {dc_of(previous, 0), dc_of(previous, 1), dc_of(previous, 2)};
    for (int block = 0; block < scan->blocks; block++) {
        int component = scan->component_of[block];
        int64_t acs;
        if ((point = pass_block(&splice->walker, component, point, &acs)) < 0) break;
        int change = dc_of(point, component) - dcs[component];
        int size = change ? 32 - __builtin_clz(abs(change)) : 0;
        uint64_t code = splice->spare_codes[scan->component[component].dc] + size;
        put(splice, code << size | (change >= 0 ? change : change + (1 << size) - 1), 16 + size);
        copy(splice, acs, point >> POINT_SHIFT);
        dcs[component] += change;
    }
    return point;
}

// Make the new stream, which has no restarts. False if the points are wrong, or `room` bits few.
static bool join(Splice *splice, int64_t room) {
    const Scan *scan = &splice->walker.scan;
    int64_t previous = ZERO_DCS;
    for (int64_t row = splice->top; row < splice->bottom; row++) {
        int64_t first = row * scan->columns, mcu = first + splice->left;
        int64_t point = seek(splice, FAILED, first, mcu);
        // Only the first MCU of a run has other predictions than it had in the file.
        while (mcu < first + splice->right) {
            int64_t end = MIN(first + splice->right, (mcu / scan->interval + 1) * scan->interval);
            if (point < 0 || splice->bit > room) return false;
            point = recode(splice, mcu % scan->interval ? point : restarted(point), previous);
            int64_t start = point >> POINT_SHIFT;
            previous = point = seek(splice, point, mcu + 1, end);
            int64_t stop = point >> POINT_SHIFT;
            if (start < 0 || start > stop || stop > 8 * splice->walker.stream.size) return false;
            if (splice->bit + stop - start > room) return false;
            copy(splice, start, stop);
            mcu = end;
        }
    }
    put(splice, 127, 7);  // Ones fill the last byte.
    return true;
}

static uint8_t *append(uint8_t *out, const void *bytes, int64_t count) {
    return (uint8_t *)memcpy(out, bytes, count) + count;
}

// A DC table with a 16-bit code added for each size of value, since an optimised table lacks those
// that its file never needed. Codes are given out shortest first, so this changes no other.
static uint8_t *write_extended_table(uint8_t *out, int number, const uint8_t *table) {
    int count = symbol_count(table), length = 3 + 16 + count + DC_SIZES;
    out = append(out, (uint8_t[]){0xFF, HUFFMAN, length >> 8, length, number}, 5);
    append(out, table, 16 + count);
    out[15] += DC_SIZES;
    out += 16 + count;
    for (int size = 0; size < DC_SIZES; size++) *out++ = size;
    return out;
}

// The file's own header, so that libjpeg judges both alike, with later segments overriding it.
static uint8_t *write_header(const Splice *splice, uint8_t *jpeg) {
    const Scan *scan = &splice->walker.scan;
    int width = MIN(splice->right * scan->mcu_width, scan->width) - splice->left * scan->mcu_width;
    int height =
        MIN(splice->bottom * scan->mcu_height, scan->height) - splice->top * scan->mcu_height;
    uint8_t *out = append(jpeg, scan->data, scan->header_at);
    append(jpeg + scan->size_at, (uint8_t[]){height >> 8, height, width >> 8, width}, 4);
    for (int number = 0; number < FIRST_AC; number++) {
        if (scan->tables[number]) out = write_extended_table(out, number, scan->tables[number]);
    }
    out = append(out, (uint8_t[]){0xFF, INTERVAL, 0, 4, 0, 0}, 6);
    return append(out, scan->data + scan->header_at, scan->start - scan->header_at);
}

static int64_t write_jpeg(const Splice *splice, uint8_t *jpeg) {
    uint8_t *out = write_header(splice, jpeg);
    const uint8_t *at = splice->joined, *end = at + (splice->bit >> 3);
    for (const uint8_t *found; (found = memchr(at, 0xFF, end - at)); at = found + 1) {
        out = append(out, at, found + 1 - at);
        *out++ = 0;
    }
    out = append(out, at, end - at);
    out = append(out, (uint8_t[]){0xFF, END_OF_IMAGE}, 2);
    memset(out, 0, TRAILING_BYTES);
    return out + TRAILING_BYTES - jpeg;
}

// Write a JPEG of those MCUs into `jpeg`, which has `capacity` bytes. Returns its length.
KERNEL splice_jpeg(const uint8_t *data, int64_t length, int64_t stride, const uint8_t *points,
                   int64_t points_bytes, int64_t left, int64_t top, int64_t right, int64_t bottom,
                   uint8_t *jpeg, int64_t capacity) {
    Splice splice;
    Scan *scan = &splice.walker.scan;
    if (!open_walker(data, length, &splice.walker)) return FAILED;
    splice.points = points, splice.stride = stride, splice.bit = 0;
    splice.left = left, splice.top = top, splice.right = right, splice.bottom = bottom;
    for (int number = 0; number < FIRST_AC; number++) {
        if (scan->tables[number])
            splice.spare_codes[number] = first_spare_code(scan->tables[number]);
    }
    // Stuffing may double the stream.
    int64_t room = (capacity - scan->start - ADDED_BYTES - TRAILING_BYTES) / 2 - 2, result = FAILED;
    bool inside = 0 <= left && left < right && right <= scan->columns && 0 <= top && top < bottom &&
                  bottom <= scan->rows;
    if (inside && room > 0 && points_fit(scan, stride, points_bytes) &&
        (splice.joined = malloc(room + MCU_BYTES))) {
        int64_t last = load_point(points, point_index(scan, stride, bottom - 1, right));
        unstuff_up_to(scan, &splice.walker.stream, last);
        if (join(&splice, 8 * room)) result = write_jpeg(&splice, jpeg);
        free(splice.joined);
    }
    free(splice.walker.stream.bytes);
    return result;
}
