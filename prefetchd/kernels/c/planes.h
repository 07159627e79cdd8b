// A rectangle of a JPEG's MCUs, decoded as far as one plane of samples for each component.
#pragma once

#include "scan.h"

typedef struct {
    int64_t left, top, right, bottom;  // In MCUs.
    uint8_t *samples[3];
    int64_t pitch[3];
    int block_side[3];  // The samples that a block gives each way: 8, 4 or 2.
} Planes;

// Fill the planes. False if the points are wrong, or a block is one that decoders differ on.
bool decode_planes(const Scan *scan, const Stream *stream, const uint8_t *points, int64_t stride,
                   const Planes *planes);
