/* Result rows on standard output, for people and for programs. */
#ifndef FP4_RUNNER_REPORT_REPORT_H
#define FP4_RUNNER_REPORT_REPORT_H

#include <jansson.h>

#include "runner/report/view.h"
#include "runner/say.h"

/* Prints the table of rows, then the failures, then the counts. */
void fp4_print_table(const fp4_result_row *rows, int64_t count);

/* Prints a view in the same form. With --worst or --by-expert, it shows reasons in place of
 * times. */
void fp4_print_view(const fp4_view *view);

/* Prints a JSON array with an object for each line. */
void fp4_print_json(const fp4_view *view);

/* Prints the same fields as CSV (RFC 4180), under a line of their names. */
void fp4_print_csv(const fp4_view *view);

/* Returns a new reference. A number that is absent or not finite becomes null. */
json_t *fp4_json_of(fp4_field_kind kind, const void *value);

/* Prints an element of an array on a line of its own, and releases it. */
void fp4_print_element(json_t *object, int64_t index);

/* The exit status of a run that ended with these rows. */
fp4_exit fp4_exit_for_rows(const fp4_result_row *rows, int64_t count);

/* Writes the view as one self-contained HTML page, whose markup, style and scripts are in page/. It
 * replaces an earlier page or an empty file, and refuses to overwrite anything else. */
fp4_status fp4_write_page(const fp4_view *view, const char *title, const char *path,
                          fp4_error *err);

#endif
