/* Collects the errors in a job, so that one run of `check` lists them all. */
#ifndef FP4_RUNNER_JOB_DIAGNOSTICS_H
#define FP4_RUNNER_JOB_DIAGNOSTICS_H

#include <libconfig.h>
#include <stdbool.h>

#include "io/arena.h"
#include "quant/error.h"

enum { FP4_MAX_DIAGNOSTICS = 100 };

typedef struct {
    const char *path;
    int line;
} fp4_location;

typedef struct {
    const char *path;        /* of the job file */
    fp4_location *locations; /* where each line of the text that libconfig read came from */
    fp4_arena paths;         /* of the included files */
    char *texts[FP4_MAX_DIAGNOSTICS];
    int count;
    long reported; /* counts duplicates too, so that a step can tell whether it found any error */
} fp4_diagnostics;

/* Records "FILE:LINE: message" for the setting at `location`, which may be NULL. A duplicate, as
 * from the layers of one `each`, is stored once. Returns false, for the caller to pass on. */
bool fp4_diagnose(fp4_diagnostics *list, const config_setting_t *location, const char *format, ...)
    FP4_PRINTF(3, 4);

/* Records a message that already names its location. Returns false. */
bool fp4_diagnose_verbatim(fp4_diagnostics *list, const char *text);

/* libconfig parses a rewritten text. This maps one of its lines back to the user's file and
 * line. */
fp4_location fp4_location_of_line(const fp4_diagnostics *list, int line);

/* "FILE:LINE", or "--set"; for NULL, the job's file. */
fp4_error fp4_setting_place(const fp4_diagnostics *list, const config_setting_t *setting);

/* Whether the setting came from --set, and not from a file. */
bool fp4_is_override(const config_setting_t *setting);

void fp4_diagnostics_print(const fp4_diagnostics *list);
void fp4_diagnostics_free(fp4_diagnostics *list);

#endif
