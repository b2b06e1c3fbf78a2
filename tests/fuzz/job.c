/* A job's text, from its bytes to its plan. A first line that begins with ! is given to --set. */
#include <string.h>

#include "runner/plan/plan.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_PLANNED_LAYERS = 8 };

/* Keeps what is included within this folder. */
static void write_job(const uint8_t *data, size_t size)
{
    char *text = memcpy(fp4_calloc(size, 1), data, size);
    const bool may_include = memchr(text, '@', size);
    for (size_t i = 0; may_include && i < size; i++)
        if (text[i] == '/' || text[i] == '\\') text[i] = '_';
    fuzz_write("job.cfg", text, size);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = size && data[0] == '!' ? memchr(data, '\n', size) : NULL;
    const size_t skipped = end ? end - data : 0;
    const char *assignment = strndup((const char *)data + (end != NULL), end ? skipped - 1 : 0);
    const fp4_job_request request = {"job.cfg", .overrides = {&assignment, end != NULL}};
    write_job(data + skipped, size - skipped);

    fp4_job job;
    fp4_job_read(&job, &request);
    REQUIRE(job.layer_count > 0 || job.diagnostics.count > 0);
    const char *objection = config_error_text(&job.config); /* our own scan finds all others */
    REQUIRE(!objection || strstr(objection, "duplicate"));
    const bool opens_nothing = job.input_count == 0;
    const bool small = job.layer_count > 0 && job.layer_count <= MOST_PLANNED_LAYERS;
    fp4_job_free(&job);

    if (opens_nothing && small) {
        fp4_job_plan plan;
        REQUIRE(!fp4_plan_job(&plan, &request) || plan.item_count > 0);
        fp4_job_plan_free(&plan);
    }
    free((void *)assignment);
    return 0;
}
