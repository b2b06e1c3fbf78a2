#include "runner/report/view.h"

#include <math.h>

#include "io/nearest.h"
#include "runner/job/job.h"

static void add_field(fp4_view *view, const char *name, fp4_field_kind kind, int owner,
                      size_t offset)
{
    view->fields = fp4_grow(view->fields, view->field_count, sizeof *view->fields);
    view->fields[view->field_count++] = (fp4_line_field){name, kind, owner, offset};
}

static void add_table(fp4_view *view, const fp4_table *table, int owner)
{
    for (const fp4_field *field = table->fields; field < table->fields + table->count; field++)
        add_field(view, field->name, field->kind, owner, field->offset);
}

static void list_fields(fp4_view *view)
{
    if (view->by_expert) {
        add_field(view, "layer", FP4_FIELD_TEXT, FP4_OF_ROW, offsetof(fp4_result_row, layer));
        add_field(view, "recipe", FP4_FIELD_TEXT, FP4_OF_ROW, offsetof(fp4_result_row, recipe));
        add_field(view, "status", FP4_FIELD_TEXT, FP4_OF_ROW, offsetof(fp4_result_row, status));
        add_field(view, "expert", FP4_FIELD_INTEGER, FP4_OF_LINE, offsetof(fp4_line, expert));
        add_table(view, &fp4_groups_table, FP4_OF_GROUP);
    } else {
        add_table(view, &fp4_results_table, FP4_OF_ROW);
    }
    if (fp4_view_has_reasons(view))
        add_field(view, "gaussian_sqnr_db", FP4_FIELD_REAL, FP4_OF_LINE,
                  offsetof(fp4_line, gaussian_db));
}

const void *fp4_line_value(const fp4_line *line, const fp4_line_field *field)
{
    static const int64_t no_integer = -1;
    static const double no_real = NAN;
    if (field->owner == FP4_OF_ROW) return (const char *)line->row + field->offset;
    if (field->owner == FP4_OF_LINE) return (const char *)line + field->offset;
    if (line->group) return (const char *)line->group + field->offset;
    return field->kind == FP4_FIELD_REAL ? (const void *)&no_real : &no_integer;
}

static fp4_status read_worst(fp4_view *view, const char *text, fp4_error *err)
{
    char *end;
    view->worst = strtoll(text, &end, 10);
    if (*end || view->worst < 1)
        return fp4_fail(err, FP4_ERR_INPUT, "--worst %s: give a whole number from 1", text);
    return FP4_OK;
}

static fp4_status read_sort(fp4_view *view, const char *text, fp4_error *err)
{
    view->descending = text[0] == '-';
    fp4_nearest nearest = {.wanted = text + view->descending};
    for (int i = 0; i < view->field_count; i++) {
        if (strcmp(view->fields[i].name, nearest.wanted) == 0) view->sort = &view->fields[i];
        fp4_nearest_offer(&nearest, view->fields[i].name);
    }
    if (view->sort) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "--sort %s: %s has no such field; the nearest is %s, and --csv names them all",
                    text, view->by_expert ? "an expert" : "a row", nearest.best);
}

static bool is_wanted(const fp4_texts *patterns, const char *name)
{
    for (int i = 0; i < patterns->count; i++)
        if (fp4_name_matches(patterns->items[i], name)) return true;
    return patterns->count == 0;
}

static fp4_status check_pattern(const fp4_results *results, const char *pattern, bool of_layers,
                                fp4_error *err)
{
    fp4_nearest nearest = {.wanted = pattern};
    for (const fp4_result_row *row = results->rows; row < results->rows + results->count; row++) {
        const char *name = of_layers ? row->layer : row->recipe;
        if (fp4_name_matches(pattern, name)) return FP4_OK;
        fp4_nearest_offer(&nearest, name);
    }
    return fp4_fail(err, FP4_ERR_INPUT, "%s %s matches no %s; the nearest is %s",
                    of_layers ? "--only" : "--recipe", pattern, of_layers ? "layer" : "recipe",
                    nearest.best);
}

static fp4_status find_items(fp4_view *view, const fp4_results *results,
                             const fp4_selection *selection, fp4_error *err)
{
    const fp4_texts *layers = &selection->layers, *recipes = &selection->recipes;
    for (int i = 0; i < layers->count; i++)
        if (check_pattern(results, layers->items[i], true, err)) return FP4_ERR_INPUT;
    for (int i = 0; i < recipes->count; i++)
        if (check_pattern(results, recipes->items[i], false, err)) return FP4_ERR_INPUT;
    view->items = fp4_calloc(results->count, sizeof *view->items);
    for (int64_t i = 0; i < results->count; i++) {
        const fp4_result_row *row = &results->rows[i];
        if (is_wanted(layers, row->layer) && is_wanted(recipes, row->recipe))
            view->items[view->item_count++] = (fp4_line){row,
                                                         &results->groups[i],
                                                         NULL,
                                                         -1,
                                                         fp4_yardstick_for(row).output_db,
                                                         &results->traces[i],
                                                         &results->shares[i]};
    }
    if (view->item_count == 0 && results->count > 0)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "no layer of --only has a recipe of --recipe; widen one of them");
    return FP4_OK;
}

/* The sort key of --worst. An output that overflowed may have no SQNR, and ranks worst of all. */
static double quality(const fp4_line *line)
{
    const double sqnr = fp4_line_metrics(line)->sqnr_db;
    if (!fp4_row_is(line->row, FP4_DONE) || fp4_line_is_idle(line)) return NAN;
    return isnan(sqnr) && line->row->overflows > 0 ? -INFINITY : sqnr;
}

static void add_line(fp4_view *view, fp4_line line)
{
    if (view->worst && isnan(quality(&line))) return;
    view->lines = fp4_grow(view->lines, view->count, sizeof line);
    view->lines[view->count++] = line;
}

/* An item that is not done has no metrics for its experts, and gets one line for them all. */
static void add_experts(fp4_view *view, fp4_line line)
{
    const fp4_groups *groups = line.groups;
    if (groups->count > 0 && !groups->rows) add_line(view, line);
    for (line.expert = 0; groups->rows && line.expert < groups->count; line.expert++) {
        line.group = &groups->rows[line.expert];
        add_line(view, line);
    }
}

static fp4_status find_lines(fp4_view *view, fp4_error *err)
{
    bool grouped = false;
    for (const fp4_line *item = view->items; item < view->items + view->item_count; item++) {
        (view->by_expert ? add_experts : add_line)(view, *item);
        grouped |= item->groups->count > 0;
    }
    if (view->by_expert && !grouped)
        return fp4_fail(err, FP4_ERR_INPUT, "none of these layers has experts; drop --by-expert");
    return FP4_OK;
}

static int in_file_order(const fp4_line *a, const fp4_line *b)
{
    if (a->row != b->row) return a->row < b->row ? -1 : 1;
    return (a->expert > b->expert) - (a->expert < b->expert);
}

static int by_quality(const void *a, const void *b)
{
    const int order = (quality(a) > quality(b)) - (quality(a) < quality(b));
    return order ? order : in_file_order(a, b);
}

static bool is_absent(fp4_field_kind kind, const void *value)
{
    if (kind == FP4_FIELD_TEXT) return !*(const char *)value;
    return kind == FP4_FIELD_REAL ? isnan(*(const double *)value) : *(const int64_t *)value < 0;
}

/* Numbers within text count as numbers, so that layer 10 comes after layer 9. */
static int compare_values(fp4_field_kind kind, const void *a, const void *b)
{
    if (kind == FP4_FIELD_TEXT) return strverscmp(a, b);
    const double x = kind == FP4_FIELD_REAL ? *(const double *)a : (double)*(const int64_t *)a;
    const double y = kind == FP4_FIELD_REAL ? *(const double *)b : (double)*(const int64_t *)b;
    return (x > y) - (x < y);
}

/* Absent values come last, whether the order is ascending or descending. */
static int by_field(const void *a, const void *b, void *context)
{
    const fp4_view *view = context;
    const fp4_field_kind kind = view->sort->kind;
    const void *x = fp4_line_value(a, view->sort), *y = fp4_line_value(b, view->sort);
    int order = is_absent(kind, x) - is_absent(kind, y);
    if (!order) order = view->descending ? compare_values(kind, y, x) : compare_values(kind, x, y);
    return order ? order : in_file_order(a, b);
}

static void put_in_order(fp4_view *view)
{
    if (view->count == 0) return;
    if (view->worst) qsort(view->lines, view->count, sizeof *view->lines, by_quality);
    if (view->worst && view->worst < view->count) view->count = view->worst;
    if (view->sort) qsort_r(view->lines, view->count, sizeof *view->lines, by_field, view);
}

bool fp4_has_replicas(const fp4_result_row *rows, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (rows[i].replica > 0) return true;
    return false;
}

fp4_status fp4_view_make(fp4_view *view, const fp4_results *results, const char *path,
                         const fp4_selection *selection, fp4_error *err)
{
    *view = (fp4_view){.by_expert = selection->by_expert,
                       .replicated = fp4_has_replicas(results->rows, results->count)};
    fp4_status status = selection->worst ? read_worst(view, selection->worst, err) : FP4_OK;
    list_fields(view);
    if (!status && selection->sort) status = read_sort(view, selection->sort, err);
    if (status) return status;
    status = find_items(view, results, selection, err);
    if (!status) status = find_lines(view, err);
    if (status)
        fp4_error_prefix(err, "%s", path);
    else
        put_in_order(view);
    return status;
}

void fp4_view_free(fp4_view *view)
{
    free(view->items);
    free(view->lines);
    free(view->fields);
}
