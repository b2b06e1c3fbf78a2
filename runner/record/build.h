/* Builds a new result file, with what is kept of an earlier one, and gives it its name. */
#ifndef FP4_RUNNER_RECORD_BUILD_H
#define FP4_RUNNER_RECORD_BUILD_H

#include "runner/record/resume.h"

/* Sets the file's offsets and places. Until it succeeds, the earlier file stays as it is. */
fp4_status fp4_build_result(fp4_result_file *file, const fp4_earlier *earlier,
                            const fp4_station *station, const char *command, fp4_error *err);

#endif
