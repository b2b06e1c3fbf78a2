/* A result as one HTML page that needs no other file. Its markup, style and script are in page/. */
#ifndef FP4_RUNNER_REPORT_PAGE_H
#define FP4_RUNNER_REPORT_PAGE_H

#include "runner/report/view.h"

/* Replaces an earlier page whole, and no other file that has content. */
fp4_status fp4_write_page(const fp4_view *view, const char *title, const char *path,
                          fp4_error *err);

#endif
