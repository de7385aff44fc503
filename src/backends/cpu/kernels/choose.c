/* What the processor is, and which level it can run. */
#include <stdio.h>

#include "backends/backend.h"
#include "backends/cpu/kernels.h"
#include "base/system.h"

#ifdef CPU_X86_LEVELS
#include <cpuid.h>

typedef struct registers {
    unsigned a, b, c, d;
} registers;

/* Zeros for a leaf that the processor lacks. */
static registers cpuid(unsigned leaf, unsigned subleaf)
{
    registers r = {0};
    __get_cpuid_count(leaf, subleaf, &r.a, &r.b, &r.c, &r.d);
    return r;
}

/* XCR0: the registers that the system saves when it switches threads. Needs OSXSAVE. */
static unsigned saved_state(void)
{
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static bool all(unsigned bits, unsigned wanted)
{
    return (bits & wanted) == wanted;
}

const cpu_kernels *cpu_choose_kernels(const char *without)
{
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 };
    registers basic = cpuid(1, 0), extended = cpuid(7, 0);
    if (be_lacks(without, "avx") || !all(basic.c, bit_OSXSAVE | bit_AVX | bit_F16C) ||
        !all(saved_state(), YMM_STATE))
        return &cpu_plain;
    if (be_lacks(without, "avx2") || !all(basic.c, bit_FMA) || !all(extended.b, bit_AVX2))
        return &cpu_avx;
    if (be_lacks(without, "avx512") || !all(saved_state(), ZMM_STATE) ||
        !all(extended.b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL))
        return &cpu_avx2;
    if (be_lacks(without, "vnni") || !all(extended.c, bit_AVX512VNNI))
        return &cpu_avx512;
    if (be_lacks(without, "bf16") || extended.a < 1 || !all(cpuid(7, 1).a, bit_AVX512BF16))
        return &cpu_avx512_vnni;
#ifndef _WIN32
    enum { TILE_STATE = 3 << 17, AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24 };
    if (!be_lacks(without, "amx") && all(extended.d, AMX_BF16 | AMX_TILE) && all(saved_state(), TILE_STATE) &&
        os_allow_amx())
        return &cpu_amx;
#endif
    return &cpu_avx512_bf16;
}

void cpu_processor_name(char name[CPU_NAME_BYTES])
{
    registers brand[] = {cpuid(0x80000002, 0), cpuid(0x80000003, 0), cpuid(0x80000004, 0)};
    char padded[CPU_NAME_BYTES] = {0};
    memcpy(padded, brand, sizeof brand);
    for (size_t length = strlen(padded); length > 0 && padded[length - 1] == ' '; length--)
        padded[length - 1] = 0;
    snprintf(name, CPU_NAME_BYTES, "%s", padded[0] ? padded + strspn(padded, " ") : "x86-64 processor");
}

#elif defined(CPU_ARM_LEVELS)

const cpu_kernels *cpu_choose_kernels(const char *without)
{
    return be_lacks(without, "neon") ? &cpu_plain : &cpu_neon;
}

void cpu_processor_name(char name[CPU_NAME_BYTES])
{
    snprintf(name, CPU_NAME_BYTES, "ARM64 processor");
}

#else

const cpu_kernels *cpu_choose_kernels(const char *without)
{
    (void)without;
    return &cpu_plain;
}

void cpu_processor_name(char name[CPU_NAME_BYTES])
{
    snprintf(name, CPU_NAME_BYTES, "processor");
}

#endif
