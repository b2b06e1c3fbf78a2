/* How much memory this process may use. Slurm and containers set that by control groups. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/cpu/cpu.h"

/* The least of the limits in `file`, in a group and in those above it. */
static int64_t least_limit(const char *mount, char *group, const char *file)
{
    int64_t least = INT64_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX], text[32] = "";
        *end = 0;
        snprintf(path, sizeof path, "%s%s/%s", mount, group, file);
        FILE *limit = fopen(path, "r");
        if (!limit) continue;
        const int64_t bytes = fgets(text, sizeof text, limit) ? strtoll(text, NULL, 10) : 0;
        if (bytes > 0) least = fp4_min(least, bytes); /* otherwise it says "max" */
        fclose(limit);
    }
    return least;
}

int64_t fp4_cpu_memory(void)
{
    int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    FILE *groups = fopen("/proc/self/cgroup", "r");
    if (!groups) return bytes;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        char *old_style = strstr(line, ":memory:");
        line[strcspn(line, "\n")] = 0;
        if (strncmp(line, "0::", 3) == 0)
            bytes = fp4_min(bytes, least_limit("/sys/fs/cgroup", line + 3, "memory.max"));
        else if (old_style)
            bytes =
                fp4_min(bytes, least_limit("/sys/fs/cgroup/memory", old_style + strlen(":memory:"),
                                           "memory.limit_in_bytes"));
    }
    fclose(groups);
    return bytes;
}
