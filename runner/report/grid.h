/* Text in aligned columns, on standard output. */
#ifndef FP4_RUNNER_REPORT_GRID_H
#define FP4_RUNNER_REPORT_GRID_H

#include <stdbool.h>
#include <stdint.h>

enum { FP4_CELL_SIZE = 320 };

typedef struct {
    const char *heading;
    bool numeric; /* aligned to the right */
    bool below;   /* printed on a line of its own under the row, not as a column */
} fp4_column;

/* Writes a cell's text into `cell`, which starts empty. */
typedef void fp4_cell_writer(const void *context, int64_t row, int column, char *cell);

/* A column that is empty in every row is left out. */
void fp4_print_grid(const fp4_column *columns, int column_count, int64_t row_count,
                    fp4_cell_writer *write_cell, const void *context);

#endif
