/* The SQNR that an item's op and formats give on Gaussian data. */
#ifndef FP4_RUNNER_REPORT_YARDSTICK_H
#define FP4_RUNNER_REPORT_YARDSTICK_H

#include "io/result/tables.h"

/* Infinite for what is not quantized, and NaN where the row does not name a format that we know. */
typedef struct {
    double weight_db, input_db, output_db;
} fp4_yardstick;

fp4_yardstick fp4_yardstick_for(const fp4_row *row);

#endif
