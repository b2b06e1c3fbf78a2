#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "quant/alloc.h"
#include "runner/report/grid.h"
#include "runner/report/report.h"
#include "runner/report/view.h"

enum {
    LAYER,
    RECIPE,
    REPLICA,
    EXPERT,
    TOKENS,
    STATUS,
    KERNEL,
    SHAPE,
    SQNR,
    GAUSSIAN,
    WEIGHT_SQNR,
    INPUT_SQNR,
    MIDDLE_SQNR,
    LAYER_TIME,
    LAYER_P5,
    LAYER_P95,
    LAUNCHES,
    RANKS,
    DISPATCH,
    COMBINE,
    SENT,
    IMBALANCE,
    TOKEN_RATE,
    GEMM,
    GEMM_P5,
    GEMM_P95,
    TFLOPS,
    GBPS,
    ROOFLINE,
    BASELINE,
    SPEEDUP,
    CLOCK,
    POWER,
    HEAT,
    THROTTLE,
    VERDICT,
    SORTED,
    REASON,
    COLUMN_COUNT
};

/* A table shows either times or reasons, since both together would be too wide to read. */
typedef enum { ALWAYS, WITH_TIMES, WITH_REASONS } shown;

static const struct {
    fp4_column column;
    const char *field; /* the field that the column shows unchanged, if any */
    shown when;
} columns[COLUMN_COUNT] = {
    [LAYER] = {{"layer"}, "layer"},
    [RECIPE] = {{"recipe"}, "recipe"},
    [REPLICA] = {{"replica", true}},
    [EXPERT] = {{"expert", true}, "expert"},
    [TOKENS] = {{"tokens", true}, "rows"},
    [STATUS] = {{"status"}, "status"},
    [KERNEL] = {{"kernel"}, "kernel", WITH_TIMES},
    [SHAPE] = {{"M x N x K"}, NULL, WITH_TIMES},
    [SQNR] = {{"output dB", true}, "sqnr_db"},
    [GAUSSIAN] = {{"Gaussian dB", true}, "gaussian_sqnr_db", WITH_REASONS},
    [WEIGHT_SQNR] = {{"weight dB", true}, "weight_sqnr_db"},
    [INPUT_SQNR] = {{"input dB", true}, "input_sqnr_db"},
    [MIDDLE_SQNR] = {{"middle dB", true}, "middle_sqnr_db", WITH_REASONS},
    [LAYER_TIME] = {{"layer us", true}, "layer_us", WITH_TIMES},
    [LAYER_P5] = {{"p5", true}, "layer_p5_us", WITH_TIMES},
    [LAYER_P95] = {{"p95", true}, "layer_p95_us", WITH_TIMES},
    [LAUNCHES] = {{"launches", true}, "launches", WITH_TIMES},
    [RANKS] = {{"ranks", true}, "ranks", WITH_TIMES},
    [DISPATCH] = {{"dispatch us", true}, "dispatch_us", WITH_TIMES},
    [COMBINE] = {{"combine us", true}, "combine_us", WITH_TIMES},
    [SENT] = {{"sent", true}, "sent_bytes", WITH_TIMES},
    [IMBALANCE] = {{"imbalance", true}, "imbalance", WITH_TIMES},
    [TOKEN_RATE] = {{"tokens/s", true}, "tokens_per_s", WITH_TIMES},
    [GEMM] = {{"gemm us", true}, "gemm_us", WITH_TIMES},
    [GEMM_P5] = {{"p5", true}, "gemm_p5_us", WITH_TIMES},
    [GEMM_P95] = {{"p95", true}, "gemm_p95_us", WITH_TIMES},
    [TFLOPS] = {{"TFLOP/s", true}, "tflops", WITH_TIMES},
    [GBPS] = {{"GB/s", true}, NULL, WITH_TIMES},
    [ROOFLINE] = {{"% roof", true}, "roofline", WITH_TIMES},
    [BASELINE] = {{"baseline us", true}, "baseline_us", WITH_TIMES},
    [SPEEDUP] = {{"speedup", true}, NULL, WITH_TIMES},
    [CLOCK] = {{"MHz", true}, "clock_mhz", WITH_TIMES},
    [POWER] = {{"W", true}, "power_w", WITH_TIMES},
    [HEAT] = {{"C", true}, "temperature_c", WITH_TIMES},
    [THROTTLE] = {{"throttle"}, "throttle", WITH_TIMES},
    [VERDICT] = {{"verdict"}, "verdict", WITH_TIMES},
    [REASON] = {{"", .below = true}, NULL, WITH_REASONS},
};

static void put_text(char *cell, const char *text)
{
    snprintf(cell, FP4_CELL_SIZE, "%s", text);
}

static void put_number(char *cell, int decimals, double value)
{
    if (!isnan(value)) snprintf(cell, FP4_CELL_SIZE, "%.*f", decimals, value);
}

/* For a figure that may be an estimate. */
static void put_marked(char *cell, int decimals, double value, const fp4_result_row *row)
{
    if (!isnan(value))
        snprintf(cell, FP4_CELL_SIZE, "%s%.*f", row->estimated > 0 ? "~" : "", decimals, value);
}

static void put_shape(char *cell, const fp4_result_row *row)
{
    const int used =
        snprintf(cell, FP4_CELL_SIZE, "%" PRId64 "x%" PRId64 "x%" PRId64, row->m, row->n, row->k);
    if (row->groups > 1) snprintf(cell + used, FP4_CELL_SIZE - used, " in %" PRId64, row->groups);
}

static void put_integer(char *cell, int64_t value)
{
    if (value >= 0) snprintf(cell, FP4_CELL_SIZE, "%" PRId64, value);
}

static bool is_shown(const fp4_view *view, int column)
{
    const shown when = columns[column].when;
    return when == ALWAYS || (when == WITH_REASONS) == fp4_view_has_reasons(view);
}

/* The field that the table is sorted by, unless another column has it. */
static void put_sorted(char *cell, const fp4_view *view, const fp4_line *line)
{
    if (!view->sort) return;
    for (int i = 0; i < COLUMN_COUNT; i++)
        if (is_shown(view, i) && columns[i].field && !strcmp(columns[i].field, view->sort->name))
            return;
    const void *value = fp4_line_value(line, view->sort);
    if (view->sort->kind == FP4_FIELD_TEXT)
        put_text(cell, value);
    else if (view->sort->kind == FP4_FIELD_INTEGER)
        put_integer(cell, *(const int64_t *)value);
    else if (!isnan(*(const double *)value))
        snprintf(cell, FP4_CELL_SIZE, "%.5g", *(const double *)value);
}

static void put_status(char *cell, const fp4_view *view, const fp4_line *line)
{
    if (fp4_line_is_idle(line))
        put_text(cell, FP4_NO_TOKENS);
    else if (!view->worst) /* --worst lists only finished items */
        put_text(cell, line->row->status);
}

static void put_exchange(char *cell, const fp4_result_row *row, int column)
{
    switch (column) {
    case RANKS: put_integer(cell, row->ranks); break;
    case DISPATCH: put_marked(cell, 1, row->dispatch_us, row); break;
    case COMBINE: put_marked(cell, 1, row->combine_us, row); break;
    case SENT: put_text(cell, fp4_format_bytes((double)row->sent_bytes).text); break;
    case IMBALANCE: put_number(cell, 2, row->imbalance); break;
    default: put_marked(cell, 0, row->tokens_per_s, row); break;
    }
}

static void write_cell(const void *context, int64_t index, int column, char *cell)
{
    const fp4_view *view = context;
    const fp4_line *line = &view->lines[index];
    const fp4_result_row *row = line->row;
    const fp4_metrics *metrics = fp4_line_metrics(line);
    if (!is_shown(view, column)) return;
    if (column >= RANKS && column <= TOKEN_RATE) {
        if (row->ranks > 0) put_exchange(cell, row, column);
        return;
    }
    switch (column) {
    case LAYER: put_text(cell, row->layer); break;
    case RECIPE: put_text(cell, row->recipe); break;
    case REPLICA: put_integer(cell, view->replicated ? row->replica : -1); break;
    case EXPERT: put_integer(cell, line->expert); break;
    case TOKENS: put_integer(cell, line->group ? line->group->rows : -1); break;
    case STATUS: put_status(cell, view, line); break;
    case KERNEL: put_text(cell, row->kernel); break;
    case SHAPE: put_shape(cell, row); break;
    case SQNR: put_number(cell, 1, metrics->sqnr_db); break;
    case GAUSSIAN: put_number(cell, 1, isnan(metrics->sqnr_db) ? NAN : line->gaussian_db); break;
    case WEIGHT_SQNR: put_number(cell, 1, metrics->weight_sqnr_db); break;
    case INPUT_SQNR: put_number(cell, 1, metrics->input_sqnr_db); break;
    case MIDDLE_SQNR: put_number(cell, 1, metrics->middle_sqnr_db); break;
    case LAYER_TIME: put_marked(cell, 1, row->layer_us, row); break;
    case LAYER_P5: put_number(cell, 1, row->layer_p5_us); break;
    case LAYER_P95: put_number(cell, 1, row->layer_p95_us); break;
    case LAUNCHES: put_integer(cell, row->launches); break;
    case GEMM: put_number(cell, 1, row->gemm_us); break;
    case GEMM_P5: put_number(cell, 1, row->gemm_p5_us); break;
    case GEMM_P95: put_number(cell, 1, row->gemm_p95_us); break;
    case TFLOPS: put_number(cell, row->tflops < 10 ? 3 : 1, row->tflops); break;
    case GBPS: put_number(cell, row->gbps < 10 ? 2 : 0, row->cache[0] ? row->gbps : NAN); break;
    case ROOFLINE: put_number(cell, 0, 100 * row->roofline); break;
    case BASELINE: put_number(cell, 1, row->baseline_us); break;
    case SPEEDUP: put_number(cell, 2, row->baseline_us / row->gemm_us); break;
    case CLOCK: put_number(cell, 0, row->clock_mhz); break;
    case POWER: put_number(cell, 0, row->power_w); break;
    case HEAT: put_number(cell, 0, row->temperature_c); break;
    case THROTTLE: put_text(cell, row->throttle); break;
    case VERDICT: put_text(cell, row->verdict); break;
    case SORTED: put_sorted(cell, view, line); break;
    default: put_text(cell, view->worst ? fp4_reason_for(line).text : ""); break;
    }
}

static int64_t count_with(const fp4_view *view, const char *status)
{
    int64_t found = 0;
    for (int64_t i = 0; i < view->item_count; i++) found += fp4_row_is(view->items[i].row, status);
    return found;
}

static void print_note(const char *kind, const fp4_result_row *row, int64_t more, const char *text)
{
    fp4_error line;
    char others[48] = "";
    if (more > 0)
        snprintf(others, sizeof others, " and the next %s", fp4_format_count(more, "row").text);
    fp4_error_set(&line, "%s: %s %s%s: %s", kind, row->layer, row->recipe, others, text);
    puts(fp4_make_printable(line.text));
}

static fp4_error rejection(const fp4_result_row *row)
{
    fp4_error words;
    fp4_error_set(&words, "rank %" PRId64 " on %s%s%s%s%s: %s", row->rank, row->host,
                  row->uuid[0] ? ", " : "", row->uuid, row->pci[0] ? " at " : "", row->pci,
                  row->verdict_reason);
    return words;
}

static void print_notes(const fp4_line *items, int64_t count)
{
    for (const fp4_line *item = items, *last = items; item < items + count; item = ++last) {
        const fp4_result_row *row = item->row;
        while (last + 1 < items + count && strcmp(last[1].row->notes, row->notes) == 0) last++;
        if (row->notes[0]) print_note("note", row, last - item, row->notes);
    }
    for (const fp4_line *item = items; item < items + count; item++) {
        const fp4_result_row *row = item->row;
        if (row->error[0]) print_note(row->status, row, 0, row->error);
        if (row->overflows > 0)
            print_note("overflow", row, 0, fp4_format_count(row->overflows, "output").text);
        if (fp4_row_is_rejected(row)) print_note(row->verdict, row, 0, rejection(row).text);
    }
}

/* Rows of release 0.1.0 have none. */
static bool has_layer_times(const fp4_view *view)
{
    for (int64_t i = 0; i < view->count; i++)
        if (!isnan(view->lines[i].row->layer_us)) return true;
    return false;
}

void fp4_print_view(const fp4_view *view)
{
    fp4_column grid[COLUMN_COUNT];
    for (int i = 0; i < COLUMN_COUNT; i++) grid[i] = columns[i].column;
    if (has_layer_times(view)) { /* a baseline is only a GEMM, so say which time it is held to */
        grid[BASELINE].heading = "baseline gemm us";
        grid[SPEEDUP].heading = "gemm speedup";
    }
    if (view->sort)
        grid[SORTED] = (fp4_column){view->sort->name, view->sort->kind != FP4_FIELD_TEXT};
    if (view->count > 0) fp4_print_grid(grid, COLUMN_COUNT, view->count, write_cell, view);
    /* Notes cover all items that match the selection, so that --worst does not hide a failure. */
    print_notes(view->items, view->item_count);
    printf("%" PRId64 " done, %" PRId64 " failed, %" PRId64 " pending\n",
           count_with(view, FP4_DONE), count_with(view, FP4_FAILED), count_with(view, FP4_PENDING));
}

void fp4_print_table(const fp4_result_row *rows, int64_t count)
{
    fp4_line *lines = fp4_calloc(count, sizeof *lines);
    for (int64_t i = 0; i < count; i++) lines[i] = (fp4_line){.row = &rows[i], .expert = -1};
    fp4_print_view(&(fp4_view){.lines = lines,
                               .count = count,
                               .items = lines,
                               .item_count = count,
                               .replicated = fp4_has_replicas(rows, count)});
    free(lines);
}

fp4_exit fp4_exit_for_rows(const fp4_result_row *rows, int64_t count)
{
    bool pending = false, undone = false;
    for (const fp4_result_row *row = rows; row < rows + count; row++) {
        if (fp4_is_fault(fp4_row_failure(row))) return FP4_EXIT_FAULT;
        pending |= fp4_row_is(row, FP4_PENDING) || strcmp(row->verdict, FP4_PENDING) == 0;
        undone |= !fp4_row_is(row, FP4_DONE) || fp4_row_is_rejected(row);
    }
    if (pending) return FP4_EXIT_STOPPED;
    return undone ? FP4_EXIT_FAILED : FP4_EXIT_DONE;
}
