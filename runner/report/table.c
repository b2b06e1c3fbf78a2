#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "quant/alloc.h"
#include "runner/report/grid.h"
#include "runner/report/rows.h"

enum {
    LAYER,
    RECIPE,
    STATUS,
    KERNEL,
    SHAPE,
    SQNR,
    WEIGHT_SQNR,
    INPUT_SQNR,
    GEMM,
    P5,
    P95,
    TFLOPS,
    GBPS,
    ROOFLINE,
    BASELINE,
    SPEEDUP,
    COLUMN_COUNT
};

static const fp4_column columns[COLUMN_COUNT] = {
    [LAYER] = {"layer"},
    [RECIPE] = {"recipe"},
    [STATUS] = {"status"},
    [KERNEL] = {"kernel"},
    [SHAPE] = {"M x N x K"},
    [SQNR] = {"output dB", true},
    [WEIGHT_SQNR] = {"weight dB", true},
    [INPUT_SQNR] = {"input dB", true},
    [GEMM] = {"gemm us", true},
    [P5] = {"p5", true},
    [P95] = {"p95", true},
    [TFLOPS] = {"TFLOP/s", true},
    [GBPS] = {"GB/s", true},
    [ROOFLINE] = {"% roof", true},
    [BASELINE] = {"baseline us", true},
    [SPEEDUP] = {"speedup", true},
};

static void put_text(char *cell, const char *text)
{
    snprintf(cell, FP4_CELL_SIZE, "%s", text);
}

static void put_number(char *cell, int decimals, double value)
{
    if (!isnan(value)) snprintf(cell, FP4_CELL_SIZE, "%.*f", decimals, value);
}

static void put_shape(char *cell, const fp4_row *row)
{
    const int used =
        snprintf(cell, FP4_CELL_SIZE, "%" PRId64 "x%" PRId64 "x%" PRId64, row->m, row->n, row->k);
    if (row->groups > 1) snprintf(cell + used, FP4_CELL_SIZE - used, " in %" PRId64, row->groups);
}

static void write_cell(const void *rows, int64_t index, int column, char *cell)
{
    const fp4_row *row = (const fp4_row *)rows + index;
    switch (column) {
    case LAYER: put_text(cell, row->layer); break;
    case RECIPE: put_text(cell, row->recipe); break;
    case STATUS: put_text(cell, row->status); break;
    case KERNEL: put_text(cell, row->kernel); break;
    case SHAPE: put_shape(cell, row); break;
    case SQNR: put_number(cell, 1, row->figures.sqnr_db); break;
    case WEIGHT_SQNR: put_number(cell, 1, row->figures.weight_sqnr_db); break;
    case INPUT_SQNR: put_number(cell, 1, row->figures.input_sqnr_db); break;
    case GEMM: put_number(cell, 1, row->gemm_us); break;
    case P5: put_number(cell, 1, row->gemm_p5_us); break;
    case P95: put_number(cell, 1, row->gemm_p95_us); break;
    case TFLOPS: put_number(cell, row->tflops < 10 ? 3 : 1, row->tflops); break;
    case GBPS: put_number(cell, row->gbps < 10 ? 2 : 0, row->cache[0] ? row->gbps : NAN); break;
    case ROOFLINE: put_number(cell, 0, 100 * row->roofline); break;
    case BASELINE: put_number(cell, 1, row->baseline_us); break;
    default: put_number(cell, 2, row->baseline_us / row->gemm_us); break;
    }
}

static int64_t count_with(const fp4_row *rows, int64_t count, const char *status)
{
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) found += fp4_row_is(&rows[i], status);
    return found;
}

static void print_remark(const char *kind, const fp4_row *row, int64_t more, const char *text)
{
    fp4_error line;
    char others[48] = "";
    if (more > 0)
        snprintf(others, sizeof others, " and the next %s", fp4_counted(more, "row").text);
    fp4_error_set(&line, "%s: %s %s%s: %s", kind, row->layer, row->recipe, others, text);
    puts(fp4_make_printable(line.text));
}

static void print_remarks(const fp4_row *rows, int64_t count)
{
    for (const fp4_row *row = rows, *last = rows; row < rows + count; row = ++last) {
        while (last + 1 < rows + count && strcmp(last[1].notes, row->notes) == 0) last++;
        if (row->notes[0]) print_remark("note", row, last - row, row->notes);
    }
    for (const fp4_row *row = rows; row < rows + count; row++) {
        if (row->error[0]) print_remark(row->status, row, 0, row->error);
        if (row->overflows > 0)
            print_remark("overflow", row, 0, fp4_counted(row->overflows, "output").text);
    }
}

void fp4_print_table(const fp4_row *rows, int64_t count)
{
    fp4_print_grid(columns, COLUMN_COUNT, count, write_cell, rows);
    print_remarks(rows, count);
    printf("%" PRId64 " done, %" PRId64 " failed, %" PRId64 " pending\n",
           count_with(rows, count, FP4_DONE), count_with(rows, count, FP4_FAILED),
           count_with(rows, count, FP4_PENDING));
}

fp4_exit fp4_rows_exit(const fp4_row *rows, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (fp4_is_fault(fp4_row_failure(&rows[i]))) return FP4_EXIT_FAULT;
    if (count_with(rows, count, FP4_PENDING) > 0) return FP4_EXIT_STOPPED;
    return count_with(rows, count, FP4_DONE) < count ? FP4_EXIT_FAILED : FP4_EXIT_DONE;
}
