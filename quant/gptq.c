#include "quant/gptq.h"

#include <stdlib.h>

/* Damping, as a share of the mean diagonal. The first term guards against text that is unlike the
 * calibration. The second follows the sampling noise, which grows with columns over tokens. */
static const double LEAST_DAMPING = 0.25, DAMPING_PER_COLUMN = 0.5;

typedef struct {
    const float *energy;
    int run; /* so many columns stay together */
} ranking;

static float run_energy(const ranking *by, int column)
{
    const float *first = by->energy + (column - column % by->run);
    float most = 0;
    for (int i = 0; i < by->run; i++) most = first[i] > most ? first[i] : most;
    return most;
}

static int by_energy(const void *first, const void *second, void *context)
{
    const ranking *by = context;
    const int a = *(const int *)first, b = *(const int *)second;
    const bool together = a / by->run == b / by->run;
    const float of_a = together ? by->energy[a] : run_energy(by, a),
                of_b = together ? by->energy[b] : run_energy(by, b);
    return of_a == of_b ? b - a : of_a < of_b ? -1 : 1;
}

fp4_gptq_survey fp4_gptq_order(const float *energy, int64_t rows, int64_t k, fp4_format format,
                               int *columns)
{
    /* A scale can be searched only if its block is rounded in one go. */
    ranking by = {energy, format == FP4_NVFP4 ? FP4_GPTQ_STEP : 1};
    const int64_t padded = fp4_round_up(k, fp4_block_size(format));
    for (int c = 0; c < padded; c++) columns[c] = c;
    qsort_r(columns, padded, sizeof *columns, by_energy, &by);

    double mean = 0;
    uint32_t fallbacks = rows < k ? FP4_FIT_FEW_TOKENS : 0;
    for (int64_t c = 0; c < k; c++) {
        mean += energy[c] / (double)k;
        if (energy[c] == 0) fallbacks |= FP4_FIT_DEAD_CHANNELS;
    }
    if (mean == 0) return (fp4_gptq_survey){.fallbacks = FP4_FIT_NO_TOKENS};
    const double damping = LEAST_DAMPING + DAMPING_PER_COLUMN * ((double)k / (double)rows);
    return (fp4_gptq_survey){(float)(1 / mean), (float)damping, fallbacks};
}
