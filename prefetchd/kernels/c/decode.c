// Decodes a region of a JPEG from its seek points, to the very pixels that libjpeg-turbo gives.
#include "planes.h"
#include "rgb.h"

enum {
    BAND_PIXELS = 1 << 21,  // The most that are decoded at once, which bounds the planes' memory.
    SLACK = 64,             // Bytes after a row that a vector loop may read.
};

typedef struct {
    int64_t left, top, right, bottom;  // In pixels.
    uint8_t *out;
    int64_t pitch, pixel_bytes;
    bool bgr;
    int64_t reduction;  // 1, 2 or 4.
} Region;

// How an image's components come out of the transform, at a region's scale.
typedef struct {
    int64_t width, height, mcu_width, mcu_height;
    int luma_side, chroma_side;  // Of a block.
    bool wide, high;             // Whether chroma is then doubled across, and down.
} Sampling;

static Sampling sampling_of(const Scan *scan, int64_t reduction) {
    // At a reduced scale, libjpeg reduces the chroma of 4:2:0 less, so that it fits the luma.
    bool fits = reduction > 1 && scan->mcu_height == 16;
    return (Sampling){
        .width = divide_up(scan->width, reduction),
        .height = divide_up(scan->height, reduction),
        .mcu_width = scan->mcu_width / reduction,
        .mcu_height = scan->mcu_height / reduction,
        .luma_side = 8 / reduction,
        .chroma_side = (fits ? 16 : 8) / reduction,
        .wide = scan->mcu_width == 16 && !fits,
        .high = scan->mcu_height == 16 && !fits,
    };
}

#if AVX2
INLINE void convert_words(__m256i luma, __m256i cb, __m256i cr, __m256i rgb[3]) {
    const __m256i half = _mm256_set1_epi32(1 << 15), centre = _mm256_set1_epi16(128);
    const __m256i greens = _mm256_set1_epi32((65536 - 46802) << 16 | (uint16_t)-22554);
    cb = _mm256_sub_epi16(cb, centre), cr = _mm256_sub_epi16(cr, centre);
    __m256i low = _mm256_add_epi32(_mm256_madd_epi16(_mm256_unpacklo_epi16(cb, cr), greens), half);
    __m256i high = _mm256_add_epi32(_mm256_madd_epi16(_mm256_unpackhi_epi16(cb, cr), greens), half);
    __m256i green = _mm256_packs_epi32(_mm256_srai_epi32(low, 16), _mm256_srai_epi32(high, 16));
    // These factors, of 15 bits, round as those of 16 do for each of the 256 values.
    __m256i red = _mm256_mulhrs_epi16(cr, _mm256_set1_epi16((91881 - 65536) / 2));
    __m256i blue = _mm256_mulhrs_epi16(cb, _mm256_set1_epi16((116130 - 65536) / 2));
    rgb[0] = _mm256_add_epi16(_mm256_add_epi16(luma, cr), red);
    rgb[1] = _mm256_add_epi16(_mm256_sub_epi16(luma, cr), green);
    rgb[2] = _mm256_add_epi16(_mm256_add_epi16(luma, cb), blue);
}
#elif NEON
INLINE void convert_words(uint8x8_t lumas, uint8x8_t cbs, uint8x8_t crs, uint8x8_t rgb[3]) {
    int16x8_t luma = vreinterpretq_s16_u16(vmovl_u8(lumas));
    int16x8_t cb = vreinterpretq_s16_u16(vsubl_u8(cbs, vdup_n_u8(128)));
    int16x8_t cr = vreinterpretq_s16_u16(vsubl_u8(crs, vdup_n_u8(128)));
    int32x4_t low = vmlal_n_s16(vmull_n_s16(vget_low_s16(cb), -22554), vget_low_s16(cr), 18734);
    int32x4_t high = vmlal_n_s16(vmull_n_s16(vget_high_s16(cb), -22554), vget_high_s16(cr), 18734);
    int16x8_t green = vcombine_s16(vrshrn_n_s32(low, 16), vrshrn_n_s32(high, 16));
    rgb[0] = vqmovun_s16(vaddq_s16(vaddq_s16(luma, cr), vqrdmulhq_n_s16(cr, (91881 - 65536) / 2)));
    rgb[1] = vqmovun_s16(vaddq_s16(vsubq_s16(luma, cr), green));
    rgb[2] = vqmovun_s16(vaddq_s16(vaddq_s16(luma, cb), vqrdmulhq_n_s16(cb, (116130 - 65536) / 2)));
}
#endif

// JFIF's conversion from YCbCr, in 65536ths. A vector loop's last step overlaps the one before.
static void convert_row(const uint8_t *luma, const uint8_t *cb, const uint8_t *cr, int64_t count,
                        const Region *region, uint8_t *out) {
    const bool bgr = region->bgr, padded = region->pixel_bytes == 4;
    int64_t x = 0;
#if AVX2
    for (const __m256i zero = _mm256_setzero_si256(); x < count && count >= 32; x += 32) {
        x = MIN(x, count - 32);
        __m256i y = load32(luma + x), u = load32(cb + x), v = load32(cr + x), low[3], high[3];
        convert_words(_mm256_unpacklo_epi8(y, zero), _mm256_unpacklo_epi8(u, zero),
                      _mm256_unpacklo_epi8(v, zero), low);
        convert_words(_mm256_unpackhi_epi8(y, zero), _mm256_unpackhi_epi8(u, zero),
                      _mm256_unpackhi_epi8(v, zero), high);
        for (int n = 0; n < 3; n++) low[n] = _mm256_packus_epi16(low[n], high[n]);
        __m256i first = bgr ? low[2] : low[0], third = bgr ? low[0] : low[2];
        if (padded) store_padded_pixels(out + 4 * x, first, low[1], third);
        if (!padded) store_pixels(out + 3 * x, first, low[1], third);
    }
#elif NEON
    for (; x < count && count >= 8; x += 8) {
        x = MIN(x, count - 8);
        uint8x8_t rgb[3];
        convert_words(vld1_u8(luma + x), vld1_u8(cb + x), vld1_u8(cr + x), rgb);
        uint8x8_t first = bgr ? rgb[2] : rgb[0], third = bgr ? rgb[0] : rgb[2];
        if (padded) vst4_u8(out + 4 * x, ((uint8x8x4_t){{first, rgb[1], third, vdup_n_u8(255)}}));
        if (!padded) vst3_u8(out + 3 * x, ((uint8x8x3_t){{first, rgb[1], third}}));
    }
#endif
    for (; x < count; x++) {
        int u = cb[x] - 128, v = cr[x] - 128;
        int red = luma[x] + ((91881 * v + 32768) >> 16),
            blue = luma[x] + ((116130 * u + 32768) >> 16);
        int green = luma[x] + ((32768 - 22554 * u - 46802 * v) >> 16);
        uint8_t *pixel = out + (3 + padded) * x;
        pixel[2 * bgr] = CLAMP(red, 0, 255);
        pixel[1] = CLAMP(green, 0, 255);
        pixel[2 * !bgr] = CLAMP(blue, 0, 255);
        if (padded) pixel[3] = 255;
    }
}

// libjpeg's "fancy" doubling of a row of chroma, from the nearer row and the farther. For 4:2:2
// they are the same, and only the rounding differs. `sums` is room to work in.
static void upsample_row(const uint8_t *restrict near, const uint8_t *restrict far, int64_t count,
                         bool vertical, uint16_t *restrict sums, uint8_t *restrict out) {
    const uint16_t even = vertical ? 8 : 4, odd = vertical ? 7 : 8;
    const int64_t padded = (count + 31) & ~31;  // So that the compiler's vector loops do it all.
    for (int64_t x = 0; x < padded; x++) sums[x + 1] = 3 * near[x] + far[x];
    sums[0] = sums[1], sums[count + 1] = sums[count];
    for (int64_t x = 0; x < padded; x++) {
        uint16_t middle = 3 * sums[x + 1];
        out[2 * x] = (uint16_t)(middle + sums[x] + even) >> 4;
        out[2 * x + 1] = (uint16_t)(middle + sums[x + 2] + odd) >> 4;
    }
}

// `lines` has room for three rows as wide as the planes, each with twice SLACK. They hold 128,
// which is the chroma of grey.
static void write_pixels(const Sampling *sampling, const Planes *planes, const Region *region,
                         uint8_t *lines) {
    const int64_t left = planes->left * sampling->mcu_width,
                  top = planes->top * sampling->mcu_height;
    const int64_t skip = region->left - left, count = region->right - region->left;
    const int64_t length = planes->pitch[0] + 2 * SLACK;
    const int64_t chroma_width = MIN(planes->pitch[0], sampling->width - left + 1) / 2;
    for (int64_t y = region->top; y < region->bottom; y++) {
        const uint8_t *luma = planes->samples[0] + (y - top) * planes->pitch[0];
        const uint8_t *chroma[2] = {lines, lines + length};
        int64_t near = y - top, far = near;
        if (sampling->high) {
            near = near / 2;
            far = CLAMP(y / 2 + (y % 2 ? 1 : -1), 0, (sampling->height - 1) / 2) - top / 2;
        }
        for (int n = 0; n < 2 && planes->samples[1]; n++) {
            const uint8_t *samples = planes->samples[1 + n];
            if (sampling->wide) {
                upsample_row(samples + near * planes->pitch[1], samples + far * planes->pitch[1],
                             chroma_width, sampling->high, (uint16_t *)(lines + 2 * length),
                             lines + n * length);
            } else {
                chroma[n] = samples + near * planes->pitch[1];
            }
        }
        uint8_t *out = region->out + (y - region->top) * region->pitch;
        convert_row(luma + skip, chroma[0] + skip, chroma[1] + skip, count, region, out);
    }
}

static bool decode_band(const Scan *scan, Stream *stream, const uint8_t *points, int64_t stride,
                        const Region *band) {
    const Sampling sampling = sampling_of(scan, band->reduction);
    Planes planes = {
        // Chroma that is doubled is interpolated from a pixel further out.
        .left = MAX(band->left - sampling.wide, 0) / sampling.mcu_width,
        .top = MAX(band->top - sampling.high, 0) / sampling.mcu_height,
        .right = MIN(divide_up(band->right + sampling.wide, sampling.mcu_width), scan->columns),
        .bottom = MIN(divide_up(band->bottom + sampling.high, sampling.mcu_height), scan->rows),
    };
    int64_t offsets[4] = {0};
    for (int n = 0; n < scan->components; n++) {
        int64_t side = planes.block_side[n] = n ? sampling.chroma_side : sampling.luma_side;
        planes.pitch[n] = side * (planes.right - planes.left) * scan->component[n].across;
        int64_t height = side * (planes.bottom - planes.top) * scan->component[n].down;
        offsets[n + 1] = offsets[n] + planes.pitch[n] * height;
    }
    int64_t size = offsets[scan->components] + SLACK,
            lines_size = 3 * (planes.pitch[0] + 2 * SLACK);
    uint8_t *memory = malloc(size + lines_size);
    if (!memory) return false;
    memset(memory + size - SLACK, 128, SLACK + lines_size);
    for (int n = 0; n < scan->components; n++) planes.samples[n] = memory + offsets[n];
    int64_t last = point_index(scan, stride, planes.bottom - 1, planes.right);
    unstuff_up_to(scan, stream, load_point(points, last));
    bool decoded = decode_planes(scan, stream, points, stride, &planes);
    if (decoded) write_pixels(&sampling, &planes, band, memory + size);
    free(memory);
    return decoded;
}

// Write those pixels of the picture at `reduction` into rows that are `pitch` bytes apart. A pixel
// has 3 bytes, or 4 of which the last is 255.
KERNEL decode_region(const uint8_t *data, int64_t length, int64_t stride, const uint8_t *points,
                     int64_t points_bytes, int64_t left, int64_t top, int64_t right, int64_t bottom,
                     int64_t reduction, int64_t bgr, uint8_t *out, int64_t pitch,
                     int64_t pixel_bytes) {
    Scan scan;
    Stream stream;
    if (!parse_scan(data, length, &scan) || !scan.decodable) return FAILED;
    if ((reduction != 1 && reduction != 2 && reduction != 4) || left < 0 || top < 0 ||
        left >= right)
        return FAILED;
    const Sampling sampling = sampling_of(&scan, reduction);
    if (right > sampling.width || bottom > sampling.height) return FAILED;
    if (!points_fit(&scan, stride, points_bytes) || !open_stream(&scan, &stream)) return FAILED;
    const int64_t band_height = MAX(BAND_PIXELS / (right - left), 256);
    Region band = {left, top, right, top, out, pitch, pixel_bytes, bgr, reduction};
    bool decoded = true;
    for (; decoded && band.top < bottom; band.top = band.bottom) {
        band.bottom = MIN(band.top + band_height, bottom);
        band.out = out + (band.top - top) * pitch;
        decoded = decode_band(&scan, &stream, points, stride, &band);
    }
    free(stream.bytes);
    return decoded ? 0 : FAILED;
}
