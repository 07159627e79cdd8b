// Asks the processor whether it can run the vector build.
#include "kernels.h"

#if __x86_64__
#include <cpuid.h>

KERNEL has_vector_instructions(void) {
    const unsigned basic = bit_OSXSAVE | bit_AVX | bit_FMA;
    const unsigned extended = bit_AVX2 | bit_BMI | bit_BMI2;
    const unsigned saves_wide_registers = 6;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic) return false;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || (b & extended) != extended) return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & saves_wide_registers) == saves_wide_registers;
}
#else
// Every 64-bit Arm processor has NEON, and no other kind has a vector build.
KERNEL has_vector_instructions(void) { return true; }
#endif
