/* The lines of a result that a report shows, in their order, and the fields of each. */
#ifndef FP4_RUNNER_REPORT_VIEW_H
#define FP4_RUNNER_REPORT_VIEW_H

#include "io/result/results.h"
#include "io/result/tables.h"
#include "runner/job/job.h"

#define FP4_NO_TOKENS "no tokens"

/* Which lines to report, as the command line gave it. */
typedef struct {
    fp4_texts layers, recipes; /* patterns; none means all */
    const char *worst, *sort;
    bool by_expert;
} fp4_selection;

/* One line of a report: an item, or one of its experts. */
typedef struct {
    const fp4_result_row *row;
    const fp4_groups *groups;   /* the item's */
    const fp4_group_row *group; /* NULL for a whole item */
    int64_t expert;             /* -1 for a whole item */
    double gaussian_db;
    const fp4_trace *trace;
    const fp4_shares *shares;
} fp4_line;

typedef struct {
    const char *name;
    fp4_field_kind kind;
    enum { FP4_OF_ROW, FP4_OF_GROUP, FP4_OF_LINE } owner;
    size_t offset;
} fp4_line_field;

typedef struct {
    /* All items that match, in the file's order; the lines that are shown. */
    fp4_line *items, *lines;
    int64_t item_count, count;
    fp4_line_field *fields;
    int field_count;
    const fp4_line_field *sort; /* NULL without --sort */
    bool descending, by_expert, replicated;
    int64_t worst; /* 0 without --worst */
} fp4_view;

/* The view points into `results`, which were read from `path`. The caller frees it whatever the
 * status. Freeing a zeroed view does nothing. */
fp4_status fp4_view_make(fp4_view *view, const fp4_results *results, const char *path,
                         const fp4_selection *selection, fp4_error *err);
void fp4_view_free(fp4_view *view);

bool fp4_has_replicas(const fp4_result_row *rows, int64_t count);

const void *fp4_line_value(const fp4_line *line, const fp4_line_field *field);

static inline bool fp4_view_has_reasons(const fp4_view *view)
{
    return view->worst > 0 || view->by_expert;
}

static inline const fp4_metrics *fp4_line_metrics(const fp4_line *line)
{
    return line->group ? &line->group->metrics : &line->row->metrics;
}

/* Whether it is an expert that no token reached. */
static inline bool fp4_line_is_idle(const fp4_line *line)
{
    return line->group && line->group->rows == 0;
}

/* --- The yardstick: the SQNR that an item's op and formats give on Gaussian data. */

/* Infinite for what is not quantized, and NaN where the row does not name a format that we know. */
typedef struct {
    double weight_db, input_db, output_db;
} fp4_yardstick;

fp4_yardstick fp4_yardstick_for(const fp4_result_row *row);

/* --- Whether a line's error is bad for its op and formats, and why; see docs/reports.md. */

typedef struct {
    bool bad;
    char text[256]; /* empty if the line has no metrics */
} fp4_reason;

fp4_reason fp4_reason_for(const fp4_line *line);

/* The used expert with the lowest SQNR. Returns -1 if there is none, or the line is itself an
 * expert. */
int64_t fp4_worst_expert(const fp4_line *line);

#endif
