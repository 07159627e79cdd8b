// A baseline JPEG's one scan (ITU-T T.81), and the seek points that lead into it.
//
// In a file, 0xFF opens a marker, so a 0xFF of data is followed by a "stuffed" zero. A stream is
// the scan with neither stuffing nor markers.
//
// A point is all that a decoder knows between two MCUs, before any restart that is due there:
//
//     | 0 | bit of the stream (30) | third DC (11) | second DC (11) | first DC (11) |
//
// Each DC is its component's latest, plus 1024. A scan has a point at every `stride` MCUs along
// each row, and one at its end. Files and points are both untrusted: wrong ones give wrong pixels
// or FAILED, and nothing worse.
#pragma once

#include "kernels.h"

enum {
    FAILED = -1,
    TABLES = 8,  // Huffman tables are numbered together: four for DC, then four for AC.
    FIRST_AC = 4,
    MAX_BLOCKS = 10,
    BLOCK_BYTES = 256,  // More than any block takes: 64 codes, each of 31 bits with its value.
    STREAM_PADDING = 40 * BLOCK_BYTES,  // Zeros after a stream, which a reader may stray into.
    DC_SIZES = 12,
    DC_BITS = 11,
    DC_MASK = (1 << DC_BITS) - 1,
    DC_ZERO = 1024,
    POINT_SHIFT = 3 * DC_BITS,
    FIRST_RESTART = 0xD0,
    END_OF_IMAGE = 0xD9,
    HUFFMAN = 0xC4,
    INTERVAL = 0xDD,
};
#define ZERO_DCS ((int64_t)DC_ZERO | DC_ZERO << DC_BITS | (int64_t)DC_ZERO << 2 * DC_BITS)

typedef struct {
    int across, down;           // Its blocks in an MCU.
    int dc, ac;                 // Its Huffman tables.
    const uint8_t *quantisers;  // 64 in zigzag order, or NULL if they are missing or of 16 bits.
} Component;

typedef struct {
    const uint8_t *data;
    int64_t length;
    int64_t size_at, header_at, start;  // Where the frame's size, SOS and the codes lie in `data`.
    int64_t width, height, mcu_width, mcu_height, columns, rows;
    int64_t interval;  // MCUs from one restart to the next.
    int components, blocks;
    Component component[3];
    int component_of[MAX_BLOCKS];   // By block of an MCU.
    const uint8_t *tables[TABLES];  // 16 counts and then the symbols, or NULL if it is unused.
    bool decodable;                 // Whether `decode_region` gives what libjpeg would.
} Scan;

// False unless the file is 8-bit, sequential and Huffman-coded, with one scan for everything.
bool parse_scan(const uint8_t *data, int64_t length, Scan *scan);

// The code that would follow a table's last, as 16 bits.
int first_spare_code(const uint8_t *table);

// The length << 8 | the symbol of the code in the highest bits of `word`, or 0 if there is none.
int find_code(const uint8_t *table, uint64_t word);

typedef struct {
    uint8_t *bytes;  // As many as the file has, and STREAM_PADDING.
    int64_t size;
    int64_t file_at;  // How far the file has been read.
} Stream;

bool open_stream(const Scan *scan, Stream *stream);

// Extend the stream up to a marker, which is returned, or until it has `enough` bytes.
int unstuff(const Scan *scan, Stream *stream, int64_t enough);

// Extend the stream, over any restarts, until it holds all that precedes `point`.
void unstuff_up_to(const Scan *scan, Stream *stream, int64_t point);

// A word whose highest 57 bits or more are those from `bit` on.
INLINE uint64_t peek(const uint8_t *bytes, uint64_t bit) {
    uint64_t word;
    memcpy(&word, bytes + (bit >> 3), 8);
    return __builtin_bswap64(word) << (bit & 7);
}

INLINE int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

INLINE int symbol_count(const uint8_t *table) {
    int count = 0;
    for (int length = 0; length < 16; length++) count += table[length];
    return count;
}

// The number of the first point at or after a column. A row's end is the next one's start.
INLINE int64_t point_index(const Scan *scan, int64_t stride, int64_t row, int64_t column) {
    return row * divide_up(scan->columns, stride) + divide_up(column, stride);
}

// Whether `bytes` is the size of this scan's points.
INLINE bool points_fit(const Scan *scan, int64_t stride, int64_t bytes) {
    return stride > 0 && bytes == 8 * (point_index(scan, stride, scan->rows, 0) + 1);
}

INLINE int64_t load_point(const uint8_t *points, int64_t index) {
    int64_t point;
    memcpy(&point, points + 8 * index, 8);
    return point;
}

INLINE int dc_of(int64_t point, int component) { return point >> DC_BITS * component & DC_MASK; }

// A restart interval begins on a whole byte, and predicts zero.
INLINE int64_t restarted(int64_t point) {
    return (int64_t)((uint64_t)(((point >> POINT_SHIFT) + 7) & ~7) << POINT_SHIFT) | ZERO_DCS;
}
