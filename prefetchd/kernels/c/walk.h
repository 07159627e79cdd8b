// Passes over Huffman codes without computing the coefficients that they code.
//
// A step is what one code does. Its low byte is the bits to move on by: the code's own, and those
// of the value after it. Its high byte is the value's size for a DC code, and for an AC code the
// number of coefficients that it accounts for. Zero is no step. A leap is the sum of several steps.
#pragma once

#include "scan.h"

enum { STEP_BITS = 11 };

typedef struct {
    Scan scan;
    Stream stream;
    // By table and the next STEP_BITS bits: the step, unless its code is longer.
    uint16_t steps[TABLES][1 << STEP_BITS];
    // The same with as many steps as those bits settle. It may be `steps` itself.
    uint16_t (*leaps)[1 << STEP_BITS];
} Walker;

INLINE int step_of(int table, int length, int symbol) {
    int zeros = symbol >> 4, size = symbol & 15;
    int high = table < FIRST_AC ? size : size == 0 && zeros != 15 ? 64 : zeros + 1;
    return high << 8 | (length + size);
}

// False for a file that `parse_scan` refuses. Otherwise the caller frees the stream's bytes.
static inline bool open_walker(const uint8_t *data, int64_t length, Walker *walker) {
    if (!parse_scan(data, length, &walker->scan)) return false;
    walker->leaps = walker->steps;
    for (int number = 0; number < TABLES; number++) {
        const uint8_t *table = walker->scan.tables[number];
        if (!table) continue;
        const uint8_t *symbol = table + 16;
        uint16_t *slot = walker->steps[number], *end = slot + (1 << STEP_BITS);
        for (int bits = 1; bits <= STEP_BITS; bits++) {
            for (int code = 0; code < table[bits - 1]; code++) {
                int step = step_of(number, bits, *symbol++);
                for (int rest = 0; rest < 1 << (STEP_BITS - bits); rest++) *slot++ = step;
            }
        }
        while (slot < end) *slot++ = 0;
    }
    return open_stream(&walker->scan, &walker->stream);
}

INLINE int next_step(const Walker *walker, int table, uint64_t word) {
    int step = walker->steps[table][word >> (64 - STEP_BITS)];
    if (step) return step;
    int code = find_code(walker->scan.tables[table], word);
    return code ? step_of(table, code >> 8, code & 255) : 0;
}

// The bit after the AC codes of one block, or FAILED.
INLINE int64_t skip_acs(const Walker *walker, int table, int64_t bit) {
    const uint8_t *bytes = walker->stream.bytes;
    const uint16_t *leaps = walker->leaps[table];
    uint64_t word = peek(bytes, bit);
    int coefficient = 1;
    while (true) {
        int leap = leaps[word >> (64 - STEP_BITS)];
        if (!leap && !(leap = next_step(walker, table, word))) return FAILED;
        if (coefficient + (leap >> 8) >= 64) {
            // Either its last code ends the block, or it must be taken step by step.
            if (coefficient + (leap >> 8 & 63) < 64) return bit + (leap & 63);
            break;
        }
        // Reading from before the leap lets the processor do it during the lookup. A leap is 31
        // bits at most, so a whole code is left.
        word = peek(bytes, bit) << (leap & 63);
        bit += leap & 63;
        coefficient += leap >> 8;
    }
    while (coefficient < 64) {
        int step = next_step(walker, table, word);
        if (!step) return FAILED;
        word = peek(bytes, bit) << (step & 63);
        bit += step & 63;
        coefficient += step >> 8;
    }
    return bit;
}

// The point after one block of that component, or FAILED. `acs` gets the bit where its ACs begin.
INLINE int64_t pass_block(const Walker *walker, int component, int64_t point, int64_t *acs) {
    const Component *coded = &walker->scan.component[component];
    int64_t bit = point >> POINT_SHIFT, bits = 8 * walker->stream.size;
    if (bit < 0 || bit > bits) return FAILED;
    uint64_t word = peek(walker->stream.bytes, bit);
    int step = next_step(walker, coded->dc, word), length = step & 63, size = step >> 8;
    if (!step) return FAILED;
    int64_t change = word >> (64 - length) & ((1 << size) - 1);
    if (2 * change < 1 << size) change -= (1 << size) - 1;
    int64_t end = skip_acs(walker, coded->ac, *acs = bit + length);
    int64_t dc = dc_of(point, component) + change;
    if (end < 0 || end > bits || dc < 0 || dc > DC_MASK) return FAILED;
    int64_t dcs = point & ((1LL << POINT_SHIFT) - 1);
    return end << POINT_SHIFT | (dcs + change * (1LL << DC_BITS * component));
}

// The point before MCU `goal`, from that before `mcu`.
static inline int64_t walk(const Walker *walker, int64_t point, int64_t mcu, int64_t goal) {
    const Scan *scan = &walker->scan;
    int64_t restart = divide_up(mcu, scan->interval) * scan->interval, acs;
    for (; mcu < goal && point >= 0; mcu++) {
        if (mcu == restart) {
            point = restarted(point);
            restart += scan->interval;
        }
        for (int block = 0; block < scan->blocks; block++) {
            point = pass_block(walker, scan->component_of[block], point, &acs);
        }
    }
    return point;
}
