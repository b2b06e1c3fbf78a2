#include "runner/report/report.h"

#include <errno.h>
#include <math.h>
#include <sys/stat.h>

#include "io/file.h"
#include "io/partial.h"
#include "runner/report/view.h"

/* From page/Embed.cmake: the page up to its data, and after it. */
extern const unsigned char fp4_page_head[], fp4_page_tail[];

/* The start of page/page.html. It marks a file as a page that we may replace, so it must not
 * change. */
static const char SIGNATURE[] = "<!DOCTYPE html>\n<!-- Written by fp4run report";

static void set_text(json_t *object, const char *name, const char *text)
{
    json_object_set_new(object, name, fp4_json_of(FP4_FIELD_TEXT, text));
}

/* JSON has no infinity, so it is written as text. The page needs it to tell an exact result from an
 * absent one. */
static void set_real(json_t *object, const char *name, double value)
{
    if (isinf(value)) set_text(object, name, value > 0 ? "Infinity" : "-Infinity");
    if (isfinite(value)) json_object_set_new(object, name, json_real(value));
}

/* Each point is [seconds, µs, MHz, W, °C]. */
static json_t *json_of_trace(const fp4_trace *trace)
{
    json_t *points = json_array();
    for (int64_t i = 0; i < trace->count; i++) {
        const fp4_trace_row *own = &trace->rows[i];
        const double numbers[] = {own->time_s, own->gemm_us, own->clock_mhz, own->power_w,
                                  own->temperature_c};
        if (isnan(own->time_s)) continue;
        json_t *point = json_array();
        for (int f = 0; f < FP4_COUNT(numbers); f++)
            json_array_append_new(point, fp4_json_of(FP4_FIELD_REAL, &numbers[f]));
        json_array_append_new(points, point);
    }
    return points;
}

/* The fields that the page's section on devices shows. */
static json_t *json_of_run(const fp4_line *line)
{
    const fp4_result_row *row = line->row;
    json_t *run =
        json_pack("{sIso}", "rank", (json_int_t)row->rank, "trace", json_of_trace(line->trace));
    set_text(run, "host", row->host);
    set_text(run, "uuid", row->uuid);
    set_text(run, "pci", row->pci);
    set_text(run, "throttle", row->throttle);
    set_text(run, "verdict", row->verdict);
    set_text(run, "why", row->verdict_reason);
    return run;
}

/* Neighbouring ranks share a cell where there are too many to draw. */
static json_t *json_of_traffic(const fp4_shares *shares, int64_t *ranks_in_cell)
{
    enum { MOST_CELLS = 32 };
    int64_t sums[MOST_CELLS][MOST_CELLS] = {0};
    const int64_t ranks = shares->count, step = *ranks_in_cell = fp4_ceil_div(ranks, MOST_CELLS);
    for (int64_t i = 0; i < ranks * ranks; i++)
        sums[i / ranks / step][i % ranks / step] += shares->traffic[i];
    json_t *matrix = json_array();
    for (int64_t from = 0; from * step < ranks; from++) {
        json_t *row = json_array();
        for (int64_t to = 0; to * step < ranks; to++)
            json_array_append_new(row, json_integer(sums[from][to]));
        json_array_append_new(matrix, row);
    }
    return matrix;
}

/* Each share is [experts, rows, and the microseconds of each stage]. */
static json_t *json_of_exchange(const fp4_result_row *row, const fp4_shares *shares)
{
    int64_t step;
    json_t *all = json_array(), *traffic = json_of_traffic(shares, &step);
    for (const fp4_share_row *own = shares->rows; own < shares->rows + shares->count; own++) {
        json_t *share = json_pack("[II]", (json_int_t)own->experts, (json_int_t)own->rows);
        for (int stage = 0; stage < FP4_TIMED_STAGES; stage++)
            json_array_append_new(share, fp4_json_of(FP4_FIELD_REAL, &own->stage_us[stage]));
        json_array_append_new(all, share);
    }
    json_t *exchange = json_pack("{sbsososI}", "estimated", row->estimated > 0, "shares", all,
                                 "traffic", traffic, "step", (json_int_t)step);
    set_text(exchange, "transport", row->transport);
    set_real(exchange, "time", row->layer_us);
    set_real(exchange, "rate", row->tokens_per_s);
    set_real(exchange, "imbalance", row->imbalance);
    set_real(exchange, "sent", (double)row->sent_bytes);
    return exchange;
}

static json_t *json_of_item(const fp4_line *line, bool replicated)
{
    const fp4_result_row *row = line->row;
    const fp4_reason reason = fp4_reason_for(line);
    const int64_t expert = fp4_worst_expert(line);
    json_t *item = json_pack("{sbsb}", "bad", reason.bad, "first", fp4_row_is_first(row));
    set_text(item, "layer", row->layer);
    set_text(item, "recipe", row->recipe);
    set_text(item, "op", row->op);
    set_text(item, "status", row->status);
    set_text(item, "kernel", row->kernel);
    set_text(item, "reason", row->error[0] ? row->error : reason.text);
    set_real(item, "output", row->metrics.sqnr_db);
    set_real(item, "gaussian", line->gaussian_db);
    set_real(item, "weight", row->metrics.weight_sqnr_db);
    set_real(item, "input", row->metrics.input_sqnr_db);
    set_real(item, "token", row->metrics.worst_token_sqnr_db);
    set_real(item, "expert", expert < 0 ? NAN : line->groups->rows[expert].metrics.sqnr_db);
    /* An estimate is shown only in the section that says that it is one. */
    set_real(item, "layerTime", row->estimated > 0 ? NAN : row->layer_us);
    set_real(item, "gemmTime", row->gemm_us);
    set_real(item, "launches", row->launches > 0 ? (double)row->launches : NAN);
    if (line->trace->count || row->verdict[0] || row->requested_kernel[0] || replicated)
        json_object_set_new(item, "run", json_of_run(line));
    if (line->shares->count)
        json_object_set_new(item, "exchange", json_of_exchange(row, line->shares));
    return item;
}

/* Writes the value and releases it. `<` is escaped, so that no name can close the script element
 * that holds the data. */
static void put_json(FILE *out, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
    if (!text) fp4_no_memory();
    for (const char *at = text; *at; at++)
        strchr("<>&", *at) ? fprintf(out, "\\u%04x", *at) : fputc(*at, out);
    free(text);
    json_decref(value);
}

static char *page_text(const fp4_view *view, const char *title, size_t *size)
{
    char *text = NULL;
    FILE *out = fp4_open_text(&text, size);
    fprintf(out, "%s{\"title\":", (const char *)fp4_page_head);
    put_json(out, fp4_json_of(FP4_FIELD_TEXT, title));
    fputs(",\"items\":[", out);
    for (int64_t i = 0; i < view->count; i++) {
        fputs(i ? ",\n" : "\n", out);
        put_json(out, json_of_item(&view->lines[i], view->replicated));
    }
    fprintf(out, "]}%s", (const char *)fp4_page_tail);
    fp4_close_text(out);
    return text;
}

static bool may_replace(const char *path)
{
    struct stat about;
    if (lstat(path, &about) != 0) return errno == ENOENT;
    if (!S_ISREG(about.st_mode)) return false;
    char start[sizeof SIGNATURE] = "";
    FILE *file = fopen(path, "rb");
    if (!file) return false;
    const bool ours = fread(start, sizeof start - 1, 1, file) == 1 && !strcmp(start, SIGNATURE);
    fclose(file);
    return ours || about.st_size == 0;
}

static fp4_status write_whole(const char *path, const char *text, size_t size, fp4_error *err)
{
    fp4_partial file;
    fp4_status status = fp4_partial_begin(&file, path, NULL, err);
    if (!status) status = fp4_write_at(file.fd, path, text, (int64_t)size, 0, err);
    return fp4_partial_end(&file, status, err);
}

fp4_status fp4_write_page(const fp4_view *view, const char *title, const char *path, fp4_error *err)
{
    char *target = fp4_follow_links(path);
    fp4_status status = fp4_check_can_create(target, err);
    if (!status && !may_replace(target))
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: it exists, and is not a page that `fp4run report` wrote; remove it, "
                          "or choose another name",
                          path);
    if (!status) {
        size_t size;
        char *text = page_text(view, title, &size);
        status = write_whole(target, text, size, err);
        free(text);
    }
    free(target);
    return status;
}
