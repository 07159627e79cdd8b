// Decodes Huffman codes in several rows of MCUs at once, each from its own seek point.
//
// A single decoder waits for each code's length before it can look up the next, and mispredicts the
// end of each block. Here a few readers take turns, one code each and with no branch on what it
// says, so the processor works on all of them together. Each fills a chunk of blocks, which is
// transformed while it is still in the cache.
#include "planes.h"

#include "idct.h"

enum {
    READERS = 4,
    CHUNK_BLOCKS = 36,  // Whole MCUs of 1, 3, 4 or 6 blocks.
    CHUNK = 64 * CHUNK_BLOCKS,
    CODE_BITS = 10,
};
_Static_assert((CHUNK_BLOCKS + 1) * BLOCK_BYTES <= STREAM_PADDING, "A chunk may pass the end.");

// By position in zigzag order: 8 times the row, plus the column.
static const uint8_t ZIGZAG[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                                   12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                                   35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                                   58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

// What a code and the first bit of its value say. All zeros means that they exceed CODE_BITS.
typedef struct {
    int8_t minus_bits;  // Those of the code and its value, negated.
    uint8_t zeros;      // The coefficients to skip. The end of a block is a zero after 63 of them.
    uint16_t bias;      // Added to those bits, it gives the value.
} Code;

typedef struct {
    uint64_t bit;
    uint64_t position;  // Of the next coefficient. Every chunk ends at CHUNK.
} Cursor;

typedef struct {
    Cursor cursor;
    int dcs[3];
    int64_t row, column, count;  // The chunk is `count` MCUs from that column on.
} Reader;

typedef struct {
    _Alignas(64) int16_t chunks[READERS][CHUNK];
    int16_t quantisers[3][64];
    uint16_t table_at[CHUNK];  // By position: where its table begins in `codes`.
    uint16_t place[CHUNK];     // By position: where its coefficient goes in the chunk.
    Code codes[TABLES << CODE_BITS];
    Reader readers[READERS];
    const Scan *scan;
    const Stream *stream;
    const Planes *planes;
    const uint8_t *points;
    int64_t stride, next_row;
    bool failed;
} Decoder;

// `bits` is the code followed by one more bit.
INLINE Code code_of(int table, int length, int symbol, unsigned bits) {
    int size = symbol & 15, zeros = symbol >> 4;
    unsigned negative = bits & 1 ? 0 : (1u << size) - 1;
    if (table >= FIRST_AC && !size && zeros != 15) zeros = 63;
    return (Code){-(length + size), zeros, -((bits >> 1 << size) + negative)};
}

static void fill_codes(int number, const uint8_t *table, Code *codes) {
    const uint8_t *symbol = table + 16;
    int slot = 0;
    for (int length = 1; length < CODE_BITS; length++) {
        int rest = CODE_BITS - length - 1;
        for (int half = 0; half < 2 * table[length - 1]; half++, slot += 1 << rest) {
            Code code = code_of(number, length, symbol[half / 2], slot >> rest);
            for (int n = 0; n < 1 << rest; n++) codes[slot + n] = code;
        }
        symbol += table[length - 1];
    }
    memset(codes + slot, 0, ((1 << CODE_BITS) - slot) * sizeof(Code));
}

static void fill_tables(Decoder *decoder) {
    const Scan *scan = decoder->scan;
    uint16_t places[64];
    for (int number = 0; number < TABLES; number++) {
        const uint8_t *table = scan->tables[number];
        if (table) fill_codes(number, table, decoder->codes + (number << CODE_BITS));
    }
    for (int n = 0; n < 64; n++) {
        places[n] = idct_place(ZIGZAG[n] / 8, ZIGZAG[n] % 8);
        for (int number = 0; number < scan->components; number++) {
            decoder->quantisers[number][places[n]] = scan->component[number].quantisers[n];
        }
    }
    for (int block = 0; block < CHUNK_BLOCKS; block++) {
        Component component = scan->component[scan->component_of[block % scan->blocks]];
        for (int n = 0; n < 64; n++) {
            decoder->table_at[64 * block + n] = component.ac << CODE_BITS;
            decoder->place[64 * block + n] = 64 * block + places[n];
        }
        decoder->table_at[64 * block] = component.dc << CODE_BITS;
    }
}

static __attribute__((noinline, cold)) Code long_code(Decoder *decoder, uint64_t position,
                                                      uint64_t word) {
    int table = decoder->table_at[position] >> CODE_BITS;
    int found = find_code(decoder->scan->tables[table], word), length = found >> 8;
    if (found) return code_of(table, length, found & 255, word >> (63 - length));
    decoder->failed = true;
    return (Code){-1, 63, 0};
}

// Decode one coefficient. Returns whether that completes the chunk.
INLINE bool read_code(Decoder *decoder, const uint8_t *bytes, int reader, Cursor *cursor) {
    uint64_t word = peek(bytes, cursor->bit), at = cursor->position;
    Code code = decoder->codes[decoder->table_at[at] + (word >> (64 - CODE_BITS))];
    if (__builtin_expect(!code.minus_bits, 0)) code = long_code(decoder, at, word);
    uint64_t skipped = at + code.zeros, last = at | 63;
    at = MIN(skipped, last);  // libjpeg, too, keeps a run that is too long inside its block.
    decoder->chunks[reader][decoder->place[at]] = (word >> (code.minus_bits & 63)) + code.bias;
    cursor->bit -= code.minus_bits;
    return (cursor->position = at + 1) == CHUNK;
}

// Run the first `count` readers until one completes its chunk, and return that one.
INLINE int read_together(Decoder *decoder, const int count) {
    const uint8_t *bytes = decoder->stream->bytes;
    Reader *readers = decoder->readers;
    // As variables of their own, the cursors stay in registers.
    Cursor a = readers[0].cursor, b = readers[1].cursor, c = readers[2].cursor,
           d = readers[3].cursor;
    while (true) {
        if (read_code(decoder, bytes, 0, &a)) break;
        if (count > 1 && read_code(decoder, bytes, 1, &b)) break;
        if (count > 2 && read_code(decoder, bytes, 2, &c)) break;
        if (count > 3 && read_code(decoder, bytes, 3, &d)) break;
    }
    readers[0].cursor = a, readers[1].cursor = b, readers[2].cursor = c, readers[3].cursor = d;
    int done = 0;
    while (readers[done].cursor.position != CHUNK) done++;
    return done;
}

static __attribute__((noinline)) int read_until_a_chunk_is_full(Decoder *decoder, int count) {
    return count == 4   ? read_together(decoder, 4)
           : count == 3 ? read_together(decoder, 3)
           : count == 2 ? read_together(decoder, 2)
                        : read_together(decoder, 1);
}

// Transform a full chunk into the planes, and clear it.
static void finish_chunk(Decoder *decoder, Reader *reader, int16_t *chunk) {
    const Scan *scan = decoder->scan;
    const Planes *planes = decoder->planes;
    const int64_t count = reader->count, mcu_size = 64 * scan->blocks;
    int16_t *first = chunk + CHUNK - count * mcu_size, *block = first;
    for (int64_t mcu = 0; mcu < count; mcu++) {
        for (int n = 0; n < scan->blocks; n++, block += 64) {
            int *dc = &reader->dcs[scan->component_of[n]];
            *dc = block[0] = (int16_t)(*dc + block[0]);
        }
    }
    const int64_t row = reader->row - planes->top, column = reader->column - planes->left;
    bool safe = true;
    block = first;
    for (int number = 0; number < scan->components; number++) {
        const int across = scan->component[number].across, down = scan->component[number].down;
        const int64_t pitch = planes->pitch[number], side = planes->block_side[number];
        const int16_t *quantisers = decoder->quantisers[number];
        for (int n = 0; n < across * down; n++, block += 64) {
            int y = n >= across, x = n - y * across;
            uint8_t *line = planes->samples[number] + side * ((row * down + y) * pitch + x);
            // The MCUs between the point and the planes' left edge are read only for their DCs.
            for (int64_t mcu = MAX(-column, 0); mcu < count; mcu++) {
                uint8_t *out = line + side * across * (column + mcu);
                const int16_t *values = block + mcu * mcu_size;
                safe &= side == 8   ? idct(values, quantisers, false, out, pitch)
                        : side == 4 ? half_idct(values, quantisers, out, pitch)
                                    : quarter_idct(values, quantisers, out, pitch);
            }
        }
    }
    decoder->failed |= !safe;
    memset(first, 0, count * mcu_size * sizeof *first);
    reader->column += count;
}

// Give a reader its next chunk, in its own row or else in a new one. False if there is none.
static bool begin_chunk(Decoder *decoder, Reader *reader) {
    const Scan *scan = decoder->scan;
    const Planes *planes = decoder->planes;
    if (reader->column == planes->right) {
        if (decoder->next_row == planes->bottom) return false;
        reader->row = decoder->next_row++;
        reader->column = planes->left - planes->left % decoder->stride;
        int64_t index = point_index(scan, decoder->stride, reader->row, reader->column);
        int64_t point = load_point(decoder->points, index);
        reader->cursor.bit = (uint64_t)point >> POINT_SHIFT;
        for (int number = 0; number < 3; number++)
            reader->dcs[number] = dc_of(point, number) - DC_ZERO;
    }
    int64_t since_restart = (reader->row * scan->columns + reader->column) % scan->interval;
    if (!since_restart) {
        reader->cursor.bit = (reader->cursor.bit + 7) & ~7ULL;
        memset(reader->dcs, 0, sizeof reader->dcs);
    }
    int64_t unbroken = MIN(planes->right - reader->column, scan->interval - since_restart);
    reader->count = MIN(unbroken, CHUNK_BLOCKS / scan->blocks);
    reader->cursor.position = CHUNK - 64 * scan->blocks * reader->count;
    decoder->failed |= reader->cursor.bit > 8 * (uint64_t)decoder->stream->size;
    return true;
}

bool decode_planes(const Scan *scan, const Stream *stream, const uint8_t *points, int64_t stride,
                   const Planes *planes) {
    Decoder decoder;
    decoder.scan = scan, decoder.stream = stream, decoder.planes = planes;
    decoder.points = points, decoder.stride = stride;
    decoder.next_row = planes->top, decoder.failed = false;
    memset(decoder.chunks, 0, sizeof decoder.chunks);
    memset(decoder.readers, 0, sizeof decoder.readers);
    fill_tables(&decoder);
    int count = 0;
    for (; count < READERS; count++) {
        decoder.readers[count].column = planes->right;
        if (!begin_chunk(&decoder, &decoder.readers[count])) break;
    }
    while (count && !decoder.failed) {
        int done = read_until_a_chunk_is_full(&decoder, count);
        finish_chunk(&decoder, &decoder.readers[done], decoder.chunks[done]);
        if (!begin_chunk(&decoder, &decoder.readers[done]) && done != --count) {
            decoder.readers[done] = decoder.readers[count];
            memcpy(decoder.chunks[done], decoder.chunks[count], sizeof decoder.chunks[0]);
        }
    }
    return !decoder.failed;
}
