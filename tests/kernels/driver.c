// Runs kernels for tests/kernels/remote.py, in a build that Python itself cannot load.
//
// A request is the kernel's number, the count of its arguments, and each as a kind and a value.
// For a buffer the value is its size, which is followed by its first element's offset and by its
// bytes. Rows replace the buffer before them by a table of pointers that many bytes apart.
// The reply is the result, and then each buffer again. All numbers are of 64 bits.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INTEGER, REAL, BUFFER, ROWS, MOST = 24 };

// Both calling conventions keep doubles apart from the rest, and ignore spare arguments.
#define FOUR(values, n) values[n], values[n + 1], values[n + 2], values[n + 3]
#define EIGHT(values, n) FOUR(values, n), FOUR(values, n + 4)
#define EIGHT_OF(type) type, type, type, type, type, type, type, type
typedef int64_t Kernel(EIGHT_OF(double), EIGHT_OF(int64_t), EIGHT_OF(int64_t), EIGHT_OF(int64_t));

extern Kernel *const KERNELS[];

static void read_exactly(void *into, size_t size) {
    if (fread(into, 1, size, stdin) != size) exit(0);
}

static int64_t read_number(void) {
    int64_t number;
    read_exactly(&number, sizeof number);
    return number;
}

static void serve(void) {
    int64_t kernel = read_number(), count = read_number(), integers[MOST] = {0}, sizes[MOST];
    double reals[8] = {0};
    char *buffers[MOST], **tables[MOST] = {0};
    int integer_count = 0, real_count = 0, buffer_count = 0;
    while (count--) {
        int64_t kind = read_number(), value = read_number();
        if (kind == BUFFER) {
            int64_t offset = read_number();
            char *buffer = buffers[buffer_count] = malloc(value);  // Exact, for the sanitizer.
            read_exactly(buffer, sizes[buffer_count++] = value);
            value = (intptr_t)(buffer + offset);
        }
        if (kind == ROWS) {
            int last = buffer_count - 1;
            char **rows = tables[last] = malloc(sizes[last] / value * sizeof *rows);
            for (int64_t y = 0; y < sizes[last] / value; y++) rows[y] = buffers[last] + y * value;
            integers[integer_count - 1] = (intptr_t)rows;
            continue;
        }
        if (kind == REAL) memcpy(&reals[real_count++], &value, sizeof value);
        if (kind != REAL) integers[integer_count++] = value;
    }
    int64_t result = KERNELS[kernel](EIGHT(reals, 0), EIGHT(integers, 0), EIGHT(integers, 8),
                                     EIGHT(integers, 16));
    fwrite(&result, sizeof result, 1, stdout);
    for (int n = 0; n < buffer_count; n++) {
        fwrite(buffers[n], 1, sizes[n], stdout);
        free(buffers[n]), free(tables[n]);
    }
    fflush(stdout);
}

int main(void) {
    while (1) serve();
}
