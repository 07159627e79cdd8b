// Records a scan's seek points, in one pass over its codes.
#include "walk.h"

// A leap stops at the end of a block, and accounts for fewer than 64 coefficients before it.
static void fill_leaps(const uint8_t *table, const uint16_t *steps, uint16_t *leaps) {
    int ends[STEP_BITS + 1] = {0};  // Where the codes of each length end.
    for (int length = 1; length <= STEP_BITS; length++) {
        ends[length] = ends[length - 1] + (table[length - 1] << (STEP_BITS - length));
    }
    for (int bits = 0; bits < 1 << STEP_BITS; bits++) {
        int leap = steps[bits];
        while (leap && leap < 48 << 8 && (leap & 63) < STEP_BITS) {
            int rest = bits << (leap & 63) & ((1 << STEP_BITS) - 1);
            if (rest >= ends[STEP_BITS - (leap & 63)]) break;  // The next code is longer than that.
            leap += steps[rest];
        }
        leaps[bits] = leap;
    }
}

static int64_t fill_points(Walker *walker, int64_t stride, int64_t *points) {
    const Scan *scan = &walker->scan;
    Stream *stream = &walker->stream;
    int64_t total = scan->rows * scan->columns, point = ZERO_DCS;
    for (int64_t mcu = 0; mcu < total;) {
        int64_t end = MIN(mcu + scan->interval, total);
        int due = end == total ? END_OF_IMAGE : FIRST_RESTART + mcu / scan->interval % 8;
        if (unstuff(scan, stream, scan->length) != due) return FAILED;
        memset(stream->bytes + stream->size, 0, 2 * BLOCK_BYTES);
        while (mcu < end) {
            int64_t column = mcu % scan->columns;
            if (column % stride == 0) *points++ = point;
            int64_t goal = MIN(end, mcu + MIN(stride - column % stride, scan->columns - column));
            if ((point = walk(walker, point, mcu, goal)) < 0) return FAILED;
            mcu = goal;
        }
        // Spare bytes are harmless only after the last MCU, where some cameras leave them.
        if (end < total && restarted(point) >> POINT_SHIFT != 8 * stream->size) return FAILED;
    }
    *points = point;
    return 0;
}

// Fill `points`, unless the scan has any flaw: what libjpeg makes of one is not local.
KERNEL record_points(const uint8_t *data, int64_t length, int64_t stride, int64_t *points,
                     int64_t points_bytes) {
    Walker walker;
    uint16_t leaps[TABLES][1 << STEP_BITS];
    if (!open_walker(data, length, &walker)) return FAILED;
    for (int number = FIRST_AC; number < TABLES; number++) {
        const uint8_t *table = walker.scan.tables[number];
        if (table) fill_leaps(table, walker.steps[number], leaps[number]);
    }
    walker.leaps = leaps;
    bool fit = points_fit(&walker.scan, stride, points_bytes);
    int64_t result = fit ? fill_points(&walker, stride, points) : FAILED;
    free(walker.stream.bytes);
    return result;
}
