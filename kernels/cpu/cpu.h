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

/* For few elements, waking the threads costs more than they save. */
static inline int fp4_cpu_threads(const fp4_queue *queue, int64_t elements)
{
    return elements >= 1 << 16 ? queue->device->processors : 1;
}

/* One call may take hours here, so whatever is much slower than copying reports its progress. */
static inline void fp4_cpu_note_progress(const fp4_queue *queue)
{
    if (queue->device->on_progress) queue->device->on_progress();
}

int64_t fp4_cpu_memory(void);

void fp4_cpu_route(const fp4_router *router);
void fp4_cpu_combine(fp4_queue *queue, const fp4_combiner *combiner);
void fp4_cpu_address(fp4_queue *queue, const fp4_sender *sender);
void fp4_cpu_pack_records(fp4_queue *queue, const fp4_records *records, const fp4_sender *sender);
void fp4_cpu_unpack_records(fp4_queue *queue, const fp4_records *records, int32_t *ids,
                            float *weights);

void fp4_cpu_scan(fp4_queue *queue, const fp4_operand *operand, int hadamard);
void fp4_cpu_reduce_scan(fp4_queue *queue, const fp4_operand *operand, bool sets, uint32_t *flags,
                         uint32_t wanted);
fp4_range fp4_cpu_scan_row(const fp4_bf16 *row, int64_t k);
uint32_t fp4_cpu_rotated_amax(const fp4_matrix *matrix, int64_t row, int hadamard);

void fp4_cpu_quantize_plainly(fp4_queue *queue, const fp4_matrix *from, const fp4_matrix *to);
void fp4_cpu_convert(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to,
                     int hadamard);
void fp4_cpu_measure(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to, int hadamard,
                     fp4_errors *rows);
void fp4_cpu_compare(fp4_queue *queue, const float *exact, const void *got, fp4_type type,
                     int64_t count, int64_t columns, fp4_errors *rows);

fp4_status fp4_cpu_fit(fp4_queue *queue, fp4_fitting *fitting, fp4_error *err);

/* Two streams may share a word of flags. */
static inline void fp4_cpu_raise(uint32_t *flags, uint32_t raised)
{
    if (flags && raised) __atomic_fetch_or(flags, raised, __ATOMIC_RELAXED);
}

void fp4_cpu_widen(const fp4_bf16 *values, int64_t count, float *out);

extern const fp4_kernel fp4_cpu_kernel, fp4_cpu_mixed, fp4_cpu_baseline;

#endif
