/* Result rows on standard output, for people and for programs. */
#ifndef FP4_RUNNER_REPORT_REPORT_H
#define FP4_RUNNER_REPORT_REPORT_H

#include <jansson.h>

#include "runner/report/view.h"
#include "runner/say.h"

/* The table, then what failed, then the counts. */
void fp4_print_table(const fp4_result_row *rows, int64_t count);

/* Likewise. The worst lines, and experts, come with their reasons in place of their times. */
void fp4_print_view(const fp4_view *view);

/* An array with an object for each line. */
void fp4_print_json(const fp4_view *view);

/* The same fields under a line of their names, as RFC 4180 has it. */
void fp4_print_csv(const fp4_view *view);

/* A new reference. A figure that is absent or not finite is null. */
json_t *fp4_json_of(fp4_field_kind kind, const void *value);

/* Prints an element of an array on a line of its own, and takes the reference. */
void fp4_print_element(json_t *object, int64_t index);

/* What a run that ended with these rows exits with. */
fp4_exit fp4_exit_for_rows(const fp4_result_row *rows, int64_t count);

/* --- A result as one HTML page that needs no other file. Its markup, style and script are in
 * page/. */

/* Replaces an earlier page whole, and no other file that has content. */
fp4_status fp4_write_page(const fp4_view *view, const char *title, const char *path,
                          fp4_error *err);

#endif
