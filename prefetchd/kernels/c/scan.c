// Reads a JPEG's header, and turns its scan into a stream.
#include "scan.h"

enum {
    MAX_BYTES = (1 << 27) - STREAM_PADDING,  // A point has 30 bits for its position.
    MAX_SIDE = 65500,                        // libjpeg refuses more, though it would take a part.
    BASELINE = 0xC0,
    EXTENDED = 0xC1,
    START_OF_SCAN = 0xDA,
    QUANTISATION = 0xDB,
    ADOBE = 0xEE,
    COMMENT = 0xFE,
};

// What the segments before the scan have said.
typedef struct {
    const uint8_t *frame, *tables[TABLES], *quantisers[4];
    int interval;
    bool unusual;  // Whether there is anything that only libjpeg can judge.
} Header;

static int read_short(const uint8_t *at) { return at[0] << 8 | at[1]; }

int first_spare_code(const uint8_t *table) {
    int code = 0;
    for (int shorter = 0; shorter < 16; shorter++) code += table[shorter] << (15 - shorter);
    return code;
}

int find_code(const uint8_t *table, uint64_t word) {
    // The codes of one length are consecutive numbers, which follow on from the shorter ones.
    const uint8_t *symbols = table + 16;
    uint64_t first = 0;
    for (int length = 1; length <= 16; length++) {
        uint64_t count = table[length - 1], place = (word >> (64 - length)) - first;
        if (place < count) return length << 8 | symbols[place];
        symbols += count;
        first = 2 * (first + count);
    }
    return 0;
}

static bool note_tables(const uint8_t *at, const uint8_t *end, Header *header) {
    while (end - at >= 17 && !(*at & ~0x13)) {
        int count = symbol_count(at + 1);
        if (count > 256 || count > end - at - 17) return false;
        header->tables[(*at >> 4) * FIRST_AC + (*at & 3)] = at + 1;
        at += 17 + count;
    }
    return at == end;
}

static void note_quantisers(const uint8_t *at, const uint8_t *end, Header *header) {
    for (; end - at >= 65 && *at < 4; at += 65) header->quantisers[*at] = at + 1;
    header->unusual |= at != end;
}

// No code may be all ones, and a DC table needs room for the codes that a splice adds.
static bool use_table(const Header *header, int number, Scan *scan) {
    const uint8_t *table = scan->tables[number] = header->tables[number];
    int added = number < FIRST_AC ? DC_SIZES : 0;
    if (!table || first_spare_code(table) + added >= 1 << 16) return false;
    int count = symbol_count(table);
    for (int symbol = 0; added && symbol < count; symbol++) {
        if (table[16 + symbol] > 15) return false;
    }
    return count + added <= 255;
}

static bool read_components(const Header *header, const uint8_t *selectors, Scan *scan) {
    for (int number = 0; number < scan->components; number++) {
        const uint8_t *declared = header->frame + 6 + 3 * number, *used = selectors + 2 * number;
        int across = declared[1] >> 4, down = declared[1] & 15;
        if (used[0] != declared[0] || used[1] & ~0x33 || declared[2] > 3) return false;
        if (across < 1 || across > 4 || down < 1 || down > 4) return false;
        for (int earlier = 0; earlier < number; earlier++) {
            if (selectors[2 * earlier] == used[0]) return false;
        }
        // A lone component is coded block by block, whatever sampling it declares.
        if (scan->components == 1) across = down = 1;
        int dc = used[1] >> 4, ac = FIRST_AC + (used[1] & 3);
        if (!use_table(header, dc, scan) || !use_table(header, ac, scan)) return false;
        if (scan->blocks + across * down > MAX_BLOCKS) return false;
        scan->component[number] =
            (Component){across, down, dc, ac, header->quantisers[declared[2]]};
        for (int block = 0; block < across * down; block++) {
            scan->component_of[scan->blocks++] = number;
        }
        scan->mcu_width = MAX(scan->mcu_width, 8 * across);
        scan->mcu_height = MAX(scan->mcu_height, 8 * down);
    }
    return true;
}

// Grey, or YCbCr sampled 4:4:4, 4:2:2 or 4:2:0. libjpeg treats very narrow images differently.
static bool is_decodable(const Header *header, const uint8_t *selectors, const Scan *scan) {
    const Component *luma = scan->component;
    for (int number = 0; number < scan->components; number++) {
        if (!scan->component[number].quantisers) return false;
    }
    return !header->unusual && selectors[0] != 'R' && scan->width > 16 && luma->across <= 2 &&
           luma->down <= luma->across &&
           scan->blocks == luma->across * luma->down + scan->components - 1 &&
           !memcmp(selectors + 2 * scan->components, "\0\x3f", 3);
}

static bool read_scan_header(const Header *header, const uint8_t *body, int size, Scan *scan) {
    scan->size_at = header->frame + 1 - scan->data;
    scan->height = read_short(header->frame + 1);
    scan->width = read_short(header->frame + 3);
    scan->components = header->frame[5];
    if (header->frame[0] != 8 || size != 2 * scan->components + 4) return false;
    if (MIN(scan->width, scan->height) < 1 || MAX(scan->width, scan->height) > MAX_SIDE) {
        return false;
    }
    if (body[0] != scan->components || !read_components(header, body + 1, scan)) return false;
    scan->columns = divide_up(scan->width, scan->mcu_width);
    scan->rows = divide_up(scan->height, scan->mcu_height);
    scan->interval = header->interval ? header->interval : scan->columns * scan->rows;
    scan->decodable = is_decodable(header, body + 1, scan);
    return true;
}

bool parse_scan(const uint8_t *data, int64_t length, Scan *scan) {
    Header header = {0};
    *scan = (Scan){.data = data, .length = length};
    if (length < 2 || length > MAX_BYTES || read_short(data) != 0xFFD8) return false;
    for (int64_t at = 2; at + 4 <= length && data[at] == 0xFF;) {
        int marker = data[at + 1], size = read_short(data + at + 2) - 2;
        if (size < 0 || at + 4 + size > length) return false;
        const uint8_t *body = data + at + 4;
        if (marker == START_OF_SCAN && header.frame) {
            scan->header_at = at;
            scan->start = at + 4 + size;
            return read_scan_header(&header, body, size, scan);
        } else if ((marker == BASELINE || marker == EXTENDED) && !header.frame) {
            if ((size != 9 && size != 15) || size != 6 + 3 * body[5]) return false;
            header.frame = body;
        } else if (marker == INTERVAL && size == 2) {
            header.interval = read_short(body);
        } else if (marker == HUFFMAN) {
            if (!note_tables(body, body + size, &header)) return false;
        } else if (marker == QUANTISATION) {
            note_quantisers(body, body + size, &header);
        } else if (marker == ADOBE) {
            header.unusual |= size >= 12 && body[11] != 1;  // 1 stands for YCbCr.
        } else if (marker != COMMENT && marker >> 4 != 0xE) {
            return false;
        }
        at += 4 + size;
    }
    return false;
}

// Fill in the eight numbers of Python's `Scan`.
KERNEL read_layout(const uint8_t *data, int64_t length, int64_t *layout) {
    Scan scan;
    if (!parse_scan(data, length, &scan)) return FAILED;
    int64_t numbers[] = {scan.width,   scan.height, scan.mcu_width,  scan.mcu_height,
                         scan.columns, scan.rows,   scan.components, scan.decodable};
    memcpy(layout, numbers, sizeof numbers);
    return 0;
}

bool open_stream(const Scan *scan, Stream *stream) {
    *stream = (Stream){.bytes = malloc(scan->length + STREAM_PADDING), .file_at = scan->start};
    return stream->bytes;
}

int unstuff(const Scan *scan, Stream *stream, int64_t enough) {
    const uint8_t *at = scan->data + stream->file_at, *end = scan->data + scan->length;
    int marker = 0;
    while (!marker && stream->size < enough) {
        const uint8_t *found = memchr(at, 0xFF, end - at);
        if (!found || found + 1 == end) break;
        memcpy(stream->bytes + stream->size, at, found + 1 - at);
        stream->size += found - at;
        if (found[1] == 0) {
            stream->size++;
        } else {
            while (end - found > 2 && found[1] == 0xFF) found++;  // Any marker may be padded so.
            marker = found[1] ? found[1] : 0xFF;
        }
        at = found + 2;
    }
    stream->file_at = at - scan->data;
    return marker;
}

void unstuff_up_to(const Scan *scan, Stream *stream, int64_t point) {
    while ((unstuff(scan, stream, (point >> POINT_SHIFT) / 8 + 1) & ~7) == FIRST_RESTART) continue;
    memset(stream->bytes + stream->size, 0, STREAM_PADDING);
}
