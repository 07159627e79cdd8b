/* For LD_PRELOAD: each open and stat of a path below $SLOW_PATH first waits $SLOW_MICROSECONDS. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void delay(const char *path) {
    const char *slow = getenv("SLOW_PATH");
    if (path && slow && !strncmp(path, slow, strlen(slow)))
        usleep(atoi(getenv("SLOW_MICROSECONDS")));
}

/* No call here has more than five arguments, and each fits a register. */
#define DELAYED(name, path)                                                                        \
    long name(long a, long b, long c, long d, long e) {                                            \
        static long (*real)(long, long, long, long, long);                                         \
        if (!real) real = dlsym(RTLD_NEXT, #name);                                                 \
        delay((const char *)path);                                                                 \
        return real(a, b, c, d, e);                                                                \
    }

DELAYED(open, a) DELAYED(open64, a) DELAYED(openat, b) DELAYED(openat64, b) DELAYED(opendir, a)
DELAYED(stat, a) DELAYED(stat64, a) DELAYED(lstat, a) DELAYED(lstat64, a) DELAYED(statx, b)
DELAYED(fstatat, b) DELAYED(fstatat64, b) DELAYED(__xstat64, b) DELAYED(__lxstat64, b)
