/* Times the kernels and tilings that fit a job's layers, and writes the fastest to a file. */
#include <unistd.h>

#include "io/file.h"
#include "io/partial.h"
#include "runner/commands/command.h"
#include "runner/measure/tuner.h"
#include "runner/report/grid.h"
#include "runner/run/compute.h"

typedef struct {
    const fp4_item *item;
    int gemm;
    fp4_tuned_gemm found;
} line;

typedef struct {
    fp4_rank_context rank_ctx;
    fp4_transfer transfer;
    line *lines;
    int count;
} tuning;

static fp4_status tune_item(tuning *self, const fp4_loaded *loaded, const fp4_item *item,
                            fp4_error *err)
{
    const fp4_settings *settings = item->layer->settings;
    const bool cold = settings->timing.cache == FP4_CACHE_COLD;
    fp4_pool pool = {.device = &self->rank_ctx.device};
    fp4_arena arena = {0};
    fp4_pass pass = {loaded, item->recipe, settings->output_type, &pool, &arena};
    fp4_tuned_gemm found[2] = {0};
    fp4_say("tuning %s %s", settings->name, item->recipe->name);
    fp4_pass_start(&pass);
    const fp4_status status = fp4_tune_layer(&pass, &self->rank_ctx.device, cold, found, err);
    for (int i = 0; i < 2; i++) {
        if (!found[i].tried) continue;
        self->lines = fp4_grow(self->lines, self->count, sizeof *self->lines);
        self->lines[self->count++] = (line){item, i, found[i]};
    }
    fp4_pass_close(&pass);
    fp4_pool_release(&pool);
    fp4_arena_free(&arena);
    return status;
}

static fp4_status tune_layer(tuning *self, const fp4_job_plan *plan, const fp4_layer_plan *layer,
                             fp4_error *err)
{
    fp4_loaded *loaded = fp4_load_layer(&self->transfer, layer);
    *err = loaded->failure;
    fp4_status status = loaded->status ? loaded->status : fp4_scan_loaded(loaded, err);
    for (int64_t i = 0; !status && i < layer->item_count; i++)
        status = tune_item(self, loaded, &plan->items[layer->first_item + i], err);
    if (status) fp4_error_prefix(err, "layer %s", layer->settings->name);
    fp4_loaded_free(loaded);
    return status;
}

static fp4_status write_tuning(const tuning *self, const char *path, fp4_error *err)
{
    char *text;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    fprintf(out, "%s\n# WEIGHTS INPUTS GROUPSxSIDESxNxK ROWS GROUPING: KERNEL TILING\n",
            fp4_tuning_heading(&self->rank_ctx.device).text);
    for (const line *own = self->lines; own < self->lines + self->count; own++) {
        const fp4_candidate *best = &own->found.tuned;
        fprintf(out, "%s: %s %d  # %s; %.1f us, and %.1f untuned\n", best->choice.gemm,
                best->choice.kernel, best->choice.variant, best->tiling, best->layer_us,
                own->found.untuned.layer_us);
    }
    fp4_close_text(out);
    fp4_partial file;
    fp4_status status = fp4_partial_begin(&file, path, NULL, err);
    if (!status) status = fp4_write_at(file.fd, path, text, (int64_t)size, 0, err);
    free(text);
    return fp4_partial_end(&file, status, err);
}

enum { LAYER, RECIPE, GEMM, TRIED, KERNEL, TILING, UNTUNED, TUNED, GAIN, COLUMNS };

static const fp4_column columns[COLUMNS] = {
    {"layer"},  {"recipe"},           {"gemm", true},     {"tried", true}, {"kernel"},
    {"tiling"}, {"untuned us", true}, {"tuned us", true}, {"gain", true}};

static void write_cell(const void *lines, int64_t index, int column, char *cell)
{
    const line *own = (const line *)lines + index;
    const fp4_candidate *tuned = &own->found.tuned;
    const double untuned_us = own->found.untuned.layer_us;
    const char *texts[COLUMNS] = {own->item->layer->settings->name,
                                  own->item->recipe->name, [KERNEL] = tuned->choice.kernel,
                                  tuned->tiling};
    const double numbers[COLUMNS] = {[GEMM] = own->gemm + 1,
                                     own->found.tried,
                                     [UNTUNED] = untuned_us,
                                     tuned->layer_us,
                                     untuned_us / tuned->layer_us};
    if (texts[column])
        snprintf(cell, FP4_CELL_SIZE, "%s", texts[column]);
    else
        snprintf(cell, FP4_CELL_SIZE, "%.*f", (column >= UNTUNED) + (column == GAIN),
                 numbers[column]);
}

static fp4_status tune_job(fp4_job_plan *plan, const fp4_command_line *arguments, fp4_error *err)
{
    const fp4_rank_options options = {arguments->backend, NULL, INFINITY, INFINITY};
    tuning self = {0};
    fp4_status status =
        fp4_rank_context_open(&self.rank_ctx, &(fp4_world){.size = 1}, &options, err);
    self.transfer =
        (fp4_transfer){.device = &self.rank_ctx.device, .threads = self.rank_ctx.threads};
    if (!status) fp4_announce_ranks(&self.rank_ctx);
    for (int i = 0; !status && i < plan->layer_count; i++)
        status = tune_layer(&self, plan, &plan->layers[i], err);
    if (!status) status = write_tuning(&self, arguments->job.output, err);
    if (!status) fp4_print_grid(columns, COLUMNS, self.count, write_cell, self.lines);
    free(self.lines);
    fp4_transfer_close(&self.transfer);
    fp4_rank_context_close(&self.rank_ctx);
    return status;
}

static fp4_status check_path(const char *path, fp4_error *err)
{
    if (!path) return fp4_fail(err, FP4_ERR_INPUT, "tune: it needs a file to write; give -o FILE");
    if (access(path, F_OK) == 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it exists; remove it, or choose another name",
                        path);
    return fp4_check_can_create(path, err);
}

fp4_exit fp4_command_tune(const fp4_command_line *arguments)
{
    fp4_error err;
    if (check_path(arguments->job.output, &err)) return fp4_print_if_error(FP4_ERR_INPUT, &err);
    fp4_job_plan plan;
    const bool sound = fp4_plan_job(&plan, &arguments->job);
    fp4_diagnostics_print(&plan.job.diagnostics);
    const fp4_exit status =
        sound ? fp4_print_if_error(tune_job(&plan, arguments, &err), &err) : FP4_EXIT_USAGE;
    fp4_job_plan_free(&plan);
    return status;
}
