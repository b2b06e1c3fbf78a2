#include "kernels/tuning.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "quant/random.h"

enum { LONGEST_HEADING = 1000, MOST_CHOICES = 100000 };

#define SIGNATURE "fp4run tuning "

fp4_tuning_line fp4_tuning_heading(const fp4_device *device)
{
    fp4_tuning_line line;
    snprintf(line.text, sizeof line.text, SIGNATURE FP4_VERSION "/%d for %s", FP4_BACKEND_ABI,
             device->name);
    return line;
}

fp4_tuning_choice fp4_choice_for(const fp4_gemm *gemm)
{
    const fp4_problem *problem = &gemm->problem;
    fp4_tuning_choice choice = {.variant = FP4_BEST_VARIANT};
    uint64_t sizes = 0;
    for (const fp4_group *own = problem->groups; own < problem->groups + problem->group_count;
         own++)
        sizes = fp4_random_bits(fp4_random_bits(fp4_random_bits(sizes, own->m), own->n), own->k);
    char grouping[24] = "free";
    if (problem->sizes_fixed) snprintf(grouping, sizeof grouping, "fixed-%08x", (uint32_t)sizes);
    snprintf(choice.gemm, sizeof choice.gemm, "%s %s %dx%dx%" PRId64 "x%" PRId64 " %" PRId64 " %s",
             fp4_recipes[gemm->weights->source.rule].name, fp4_recipes[problem->inputs.rule].name,
             problem->group_count, problem->sides, problem->groups->n, problem->groups->k,
             problem->most_rows, problem->routed ? "routed" : grouping);
    return choice;
}

const fp4_tuning_choice *fp4_tuned_choice(const fp4_gemm *gemm)
{
    const fp4_device *device = gemm->pool.device;
    if (device->choice_count == 0) return NULL;
    const fp4_tuning_choice wanted = fp4_choice_for(gemm);
    for (int i = device->choice_count - 1; i >= 0; i--)
        if (strcmp(device->choices[i].gemm, wanted.gemm) == 0) return &device->choices[i];
    return NULL;
}

fp4_status fp4_add_choice(fp4_device *device, const fp4_tuning_choice *choice, fp4_error *err)
{
    if (device->choice_count == MOST_CHOICES)
        return fp4_fail(err, FP4_ERR_INPUT, "a tuning has at most %d GEMMs; split it",
                        MOST_CHOICES);
    fp4_tuning_choice *all = realloc(device->choices, (device->choice_count + 1) * sizeof *all);
    if (!all) return fp4_fail(err, FP4_ERR_MEMORY, FP4_NO_HOST_MEMORY);
    device->choices = all;
    all[device->choice_count++] = *choice;
    return FP4_OK;
}

/* Cuts off a comment, and the white space before it or at the end. */
static char *trim(char *line, const char *ends)
{
    size_t length = strcspn(line, ends);
    while (length > 0 && strchr(" \t", line[length - 1])) length--;
    line[length] = 0;
    return line;
}

static fp4_status check_heading(char *line, const fp4_device *device, fp4_error *err)
{
    const fp4_tuning_line wanted = fp4_tuning_heading(device);
    const char *found = strstr(trim(line, "\r\n"), SIGNATURE); /* an editor may put a mark first */
    if (!found) return fp4_fail(err, FP4_ERR_INPUT, "not a tuning; name one of `fp4run tune`");
    if (strcmp(found, wanted.text) == 0) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it is from fp4run %.160s, and this is %s; run `fp4run tune` again here",
                    found + strlen(SIGNATURE), wanted.text + strlen(SIGNATURE));
}

static bool is_kernel(const fp4_backend *backend, const char *name)
{
    for (const fp4_kernel *const *own = backend->kernels; *own; own++)
        if (strcmp((*own)->name, name) == 0) return true;
    return strcmp(backend->mixed->name, name) == 0;
}

static fp4_status read_choice(char *line, fp4_device *device, fp4_error *err)
{
    if (!*trim(line, "#\r\n")) return FP4_OK;
    if (strstr(line, SIGNATURE)) return check_heading(line, device, err); /* of a joined file */
    fp4_tuning_choice choice = {0};
    char *end = line;
    int number = 0;
    sscanf(line, "%127[^:]: %31s %n", choice.gemm, choice.kernel, &number);
    const long variant = strtol(line + number, &end, 10);
    if (!number || end == line + number || *end || variant < FP4_BEST_VARIANT || variant > INT_MAX)
        return fp4_fail(err, FP4_ERR_INPUT, "it is not GEMM: KERNEL TILING; mend or remove it");
    if (!is_kernel(device->backend, choice.kernel))
        return fp4_fail(err, FP4_ERR_INPUT, "there is no kernel %s; mend or remove the line",
                        choice.kernel);
    choice.variant = (int)variant;
    return fp4_add_choice(device, &choice, err);
}

fp4_status fp4_read_tuning(const char *path, fp4_device *device, fp4_error *err)
{
    FILE *file = fopen(path, "re");
    char heading[LONGEST_HEADING] = "", *line = NULL;
    size_t size = 0;
    int number = 1;
    if (!file || (!fgets(heading, sizeof heading, file) && ferror(file))) {
        fp4_error_set(err, "%s: %s; name a file of `fp4run tune`", path, strerror(errno));
        if (file) fclose(file);
        return FP4_ERR_INPUT;
    }
    fp4_status status = check_heading(heading, device, err);
    for (; !status && getline(&line, &size, file) >= 0; number++)
        status = read_choice(line, device, err);
    if (status) fp4_error_prefix(err, "%s:%d", path, number);
    free(line);
    fclose(file);
    return status;
}
