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

static inline bool fp4_cpu_is_large(const fp4_matrix *matrix)
{
    return matrix->rows * matrix->k >= FP4_CPU_PARALLEL_ELEMENTS;
}

int64_t fp4_cpu_memory(void);

void fp4_cpu_scan(const fp4_device *device, const fp4_operand *operand);
void fp4_cpu_quantize(const fp4_device *device, const fp4_operand *operand, fp4_format format,
                      uint8_t *out);
void fp4_cpu_scan_rotated(const fp4_device *device, const fp4_operand *operand, int hadamard,
                          fp4_range *ranges);
void fp4_cpu_convert(const fp4_device *device, const fp4_operand *from, const fp4_operand *to,
                     fp4_rule rule, int hadamard);
void fp4_cpu_measure(const fp4_device *device, const fp4_operand *from, const fp4_operand *to,
                     int hadamard, fp4_errors *rows);
void fp4_cpu_compare(const fp4_device *device, const float *exact, const void *got, fp4_type type,
                     int64_t count, int64_t columns, fp4_errors *rows);

void fp4_cpu_widen(const fp4_bf16 *values, int64_t count, float *out);

extern const fp4_kernel fp4_cpu_kernel, fp4_cpu_mixed, fp4_cpu_baseline;

#endif
