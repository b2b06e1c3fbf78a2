/* Compares a new result with a stored one, in its outputs and in its times. */
#include <inttypes.h>

#include "runner/commands/command.h"
#include "runner/record/judge.h"
#include "runner/report/grid.h"
#include "runner/report/report.h"

enum { STORED, NEW };

typedef struct {
    const fp4_result_row *rows[2]; /* either may be NULL */
    double distance;               /* between the outputs; NaN if it cannot be measured */
    const char *flaws[2];          /* "stale" or "damaged", for a row that cannot be used */
    const char *verdict;
    bool fails;
} pair;

typedef struct {
    fp4_results results[2];
    double tolerance, time_tolerance;
    pair *pairs;
    int64_t count;
    fp4_tally unlike; /* new rows that were made from something else than the stored ones */
} comparison;

static bool is_done(const fp4_result_row *row)
{
    return row && fp4_row_is(row, FP4_DONE);
}

typedef struct {
    double layer, gemm;
} time_ratios;

static double measured_layer_us(const fp4_result_row *row)
{
    return row && row->estimated <= 0 ? row->layer_us : NAN;
}

/* The new times over the stored ones, or NaN if they are not comparable. Both must come from
 * `timing`, since a single run is too noisy, with the same cache setting and ranks. Rows of
 * release 0.1.0 have only the GEMM's time. */
static time_ratios slowdown(const pair *both)
{
    const fp4_result_row *stored = both->rows[STORED], *new = both->rows[NEW];
    if (!stored || !new) return (time_ratios){NAN, NAN};
    if (!is_done(stored) || !is_done(new) || !new->cache[0] ||
        strcmp(new->cache, stored->cache) != 0 ||
        fp4_max(new->ranks, 1) != fp4_max(stored->ranks, 1))
        return (time_ratios){NAN, NAN};
    return (time_ratios){measured_layer_us(new) / measured_layer_us(stored),
                         new->gemm_us / stored->gemm_us};
}

static void judge(const comparison *self, pair *both)
{
    const time_ratios ratios = slowdown(both);
    both->fails = is_done(both->rows[STORED]);
    if (!both->fails)
        both->verdict = "new";
    else if (!is_done(both->rows[NEW]))
        both->verdict = both->rows[NEW] ? both->rows[NEW]->status : "missing";
    else if (both->flaws[NEW] || both->flaws[STORED])
        both->verdict = both->flaws[NEW] ? both->flaws[NEW] : both->flaws[STORED];
    else if (!(both->distance <= self->tolerance) && !isinf(self->tolerance))
        both->verdict = "differs";
    else if (fmax(ratios.layer, ratios.gemm) > 1 + self->time_tolerance)
        both->verdict = "slower";
    else
        *both = (pair){{both->rows[STORED], both->rows[NEW]}, both->distance, .verdict = FP4_PASS};
}

/* Only the first row of a layer and recipe saves its output. That output also stands for a later
 * kernel or replica if their checksums agree. */
static bool has_saved_values(const fp4_results *results, const fp4_result_row *row)
{
    const fp4_result_row *first = row - fp4_min(fp4_max(row->variant, 0), row - results->rows);
    return strcmp(first->checksum, row->checksum) == 0;
}

static const char *flaw_of(const fp4_results *results, const fp4_result_row *row)
{
    fp4_error err;
    if (fp4_is_stale(fp4_row_standing(results, row))) return "stale";
    const fp4_status status = fp4_verify_row(&results->reader, row, &(double){0}, &err);
    return fp4_print_if_error(status, &err) ? "damaged" : NULL;
}

static fp4_status add_pair(comparison *self, const fp4_result_row *stored,
                           const fp4_result_row *new, fp4_error *err)
{
    const fp4_result_reader *const readers[] = {&self->results[STORED].reader,
                                                &self->results[NEW].reader};
    pair both = {{stored, new}, NAN};
    fp4_status status = FP4_OK;
    if (is_done(stored) && is_done(new)) {
        for (int i = STORED; i <= NEW; i++)
            both.flaws[i] = flaw_of(&self->results[i], both.rows[i]);
        fp4_tally_add(&self->unlike, fp4_rows_differ(stored, new), new);
        if (both.flaws[STORED] || both.flaws[NEW])
            both.distance = NAN;
        else if (strcmp(stored->checksum, new->checksum) == 0)
            both.distance = 0;
        else if (has_saved_values(&self->results[STORED], stored) &&
                 has_saved_values(&self->results[NEW], new))
            status = fp4_output_distance(readers, new, &both.distance, err);
    }
    judge(self, &both);
    self->pairs = fp4_grow(self->pairs, self->count, sizeof both);
    self->pairs[self->count++] = both;
    return status;
}

/* Finds the stored row to compare with. A replica that the stored result lacks is compared with
 * replica 0, so that a node with any number of GPUs can be checked against one GPU. */
static const fp4_result_row *partner_in(const fp4_row_index *index, const fp4_result_row *row)
{
    fp4_result_row first = *row;
    first.replica = 0;
    const fp4_result_row *same = fp4_find_row(index, row);
    return same ? same : fp4_find_row(index, &first);
}

static fp4_status pair_up(comparison *self, fp4_error *err)
{
    const fp4_results *stored = &self->results[STORED], *new = &self->results[NEW];
    const fp4_row_index in_stored = fp4_index_rows(stored->rows, stored->count),
                        in_new = fp4_index_rows(new->rows, new->count);
    fp4_status status = FP4_OK;
    int64_t common = 0;
    for (const fp4_result_row *row = new->rows; !status &&row < new->rows + new->count; row++) {
        const fp4_result_row *partner = partner_in(&in_stored, row);
        common += is_done(partner);
        status = add_pair(self, partner, row, err);
    }
    for (const fp4_result_row *row = stored->rows; !status && row < stored->rows + stored->count;
         row++)
        if (is_done(row) && !fp4_find_row(&in_new, row)) status = add_pair(self, row, NULL, err);
    free(in_stored.sorted);
    free(in_new.sorted);
    if (status || common > 0) return status;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s has finished none of the items of %s; name two results of one job",
                    stored->reader.path, new->reader.path);
}

static const struct {
    fp4_column column;
    const char *key, *format; /* `format` is NULL for a text column */
    const char *full_heading; /* used if the table also has whole layers' times */
} columns[] = {
    {{"layer"}, "layer"},
    {{"recipe"}, "recipe"},
    {{"kernel"}, "kernel"},
    {{"host"}, "host"},
    {{"uuid"}, "uuid"},
    {{"verdict"}, "verdict"},
    {{"difference", true}, "difference", "%.2g"},
    {{"stored dB", true}, "stored_sqnr_db", "%.1f"},
    {{"new dB", true}, "new_sqnr_db", "%.1f"},
    {{"stored layer us", true}, "stored_layer_us", "%.1f"},
    {{"new layer us", true}, "new_layer_us", "%.1f"},
    {{"layer ratio", true}, "layer_time_ratio", "%.2f"},
    {{"stored us", true}, "stored_gemm_us", "%.1f", "stored gemm us"},
    {{"new us", true}, "new_gemm_us", "%.1f", "new gemm us"},
    {{"time ratio", true}, "time_ratio", "%.2f", "gemm ratio"},
};
enum { TEXTS = 6, NUMBERS = FP4_COUNT(columns) - TEXTS };

typedef struct {
    const char *texts[TEXTS];
    double numbers[NUMBERS];
} cells;

static cells cells_of(const pair *both)
{
    const fp4_result_row *stored = both->rows[STORED], *new = both->rows[NEW],
                         *row = new ? new : stored;
    const time_ratios ratios = slowdown(both);
    return (cells){{row->layer, row->recipe, row->kernel, row->host, row->uuid, both->verdict},
                   {both->distance, stored ? stored->metrics.sqnr_db : NAN,
                    new ? new->metrics.sqnr_db : NAN, measured_layer_us(stored),
                    measured_layer_us(new), ratios.layer, stored ? stored->gemm_us : NAN,
                    new ? new->gemm_us : NAN, ratios.gemm}};
}

static void write_cell(const void *pairs, int64_t index, int column, char *cell)
{
    const cells own = cells_of((const pair *)pairs + index);
    if (column < TEXTS)
        snprintf(cell, FP4_CELL_SIZE, "%s", own.texts[column]);
    else if (!isnan(own.numbers[column - TEXTS]))
        snprintf(cell, FP4_CELL_SIZE, columns[column].format, own.numbers[column - TEXTS]);
}

static void print_json(const comparison *self)
{
    putchar('[');
    for (int64_t i = 0; i < self->count; i++) {
        const cells own = cells_of(&self->pairs[i]);
        json_t *object = json_object();
        for (int c = 0; c < FP4_COUNT(columns); c++)
            json_object_set_new(object, columns[c].key,
                                c < TEXTS ? fp4_json_of(FP4_FIELD_TEXT, own.texts[c])
                                          : fp4_json_of(FP4_FIELD_REAL, &own.numbers[c - TEXTS]));
        fp4_print_element(object, i);
    }
    puts("\n]");
}

static bool has_layer_times(const comparison *self)
{
    for (const pair *both = self->pairs; both < self->pairs + self->count; both++)
        for (int i = STORED; i <= NEW; i++)
            if (both->rows[i] && !isnan(both->rows[i]->layer_us)) return true;
    return false;
}

static void print_table(const comparison *self)
{
    const bool in_full = has_layer_times(self);
    fp4_column grid[FP4_COUNT(columns)];
    for (int c = 0; c < FP4_COUNT(columns); c++) {
        grid[c] = columns[c].column;
        if (in_full && columns[c].full_heading) grid[c].heading = columns[c].full_heading;
    }
    fp4_print_grid(grid, FP4_COUNT(columns), self->count, write_cell, self->pairs);
}

static fp4_exit show(const comparison *self, bool json)
{
    int64_t failing = 0, unmeasured = 0;
    for (const pair *both = self->pairs; both < self->pairs + self->count; both++) {
        failing += both->fails;
        unmeasured += strcmp(both->verdict, "differs") == 0 && isnan(both->distance);
    }
    (json ? print_json : print_table)(self);
    fflush(stdout);
    for (int i = STORED; i <= NEW; i++) fp4_judge_result(&self->results[i]);
    fp4_say_tally("warning: the two are not of one job", "the new one has", &self->unlike);
    if (unmeasured)
        fp4_say(
            "%s with unequal checksums and no saved outputs to measure; save outputs in both, or "
            "pass --tolerance inf to judge time alone",
            fp4_format_count(unmeasured, "row").text);
    fp4_say("%" PRId64 " of %s outside the tolerances", failing,
            fp4_format_count(self->count, "row").text);
    return failing ? FP4_EXIT_FAILED : FP4_EXIT_DONE;
}

fp4_exit fp4_command_compare(const fp4_command_line *arguments)
{
    comparison self = {.time_tolerance = 0.1};
    fp4_error err;
    fp4_status status = fp4_flag_number("tolerance", arguments->tolerance, &self.tolerance, &err);
    if (!status)
        status = fp4_flag_number("time-tolerance", arguments->time_tolerance, &self.time_tolerance,
                                 &err);
    for (int i = STORED; !status && i <= NEW; i++)
        status = fp4_results_load(arguments->operands.items[i], false, &self.results[i], &err);
    if (!status) status = pair_up(&self, &err);
    const fp4_exit result =
        status ? fp4_print_if_error(status, &err) : show(&self, arguments->json);
    for (int i = STORED; i <= NEW; i++) fp4_results_free(&self.results[i]);
    free(self.pairs);
    return result;
}
