// What every kernel's file includes.
//
// Each file is compiled once as plain C, and once more with AVX2 or NEON set to 1. A kernel puts
// its vector loops under `#if AVX2` and `#if NEON`, and all builds must give the same bytes.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if AVX2
#include <immintrin.h>
#elif NEON
#include <arm_neon.h>
#endif

// A function that Python calls. Its arguments are pointers, int64_t and double.
#define KERNEL __attribute__((visibility("default"))) int64_t
#define INLINE static inline __attribute__((always_inline))

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
