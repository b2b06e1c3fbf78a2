/* The parts of the cpu back end. */
#ifndef FP4_KERNELS_CPU_CPU_H
#define FP4_KERNELS_CPU_CPU_H

#include "kernels/backend.h"

/* Compiles a function for each vector width; the loader picks the widest that the CPU has. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define FP4_VECTORIZED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define FP4_VECTORIZED
#endif

/* Below this many elements, waking the threads costs more than they save. */
enum { FP4_CPU_PARALLEL_ELEMENTS = 1 << 16 };

void fp4_cpu_scan(const fp4_device *device, const fp4_operand *operand);
void fp4_cpu_quantize(const fp4_device *device, const fp4_operand *operand, fp4_format format,
                      uint8_t *out);
void fp4_cpu_operand_power(const fp4_device *device, const fp4_operand *operand, fp4_format format,
                           fp4_power *parts);

void fp4_cpu_widen(const fp4_bf16 *values, int64_t count, float *out);

extern const fp4_kernel fp4_cpu_kernel, fp4_cpu_unquantized, fp4_cpu_baseline;

#endif
