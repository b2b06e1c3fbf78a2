#include "io/nearest.h"

#include <ctype.h>
#include <stdio.h>

#include "quant/number.h"

enum { LONGEST = 255, SHORTEST_PREFIX = 3 };

/* The Levenshtein distance, ignoring letter case. */
static int distance(const char *a, const char *b)
{
    const int length = (int)strnlen(b, LONGEST);
    int row[LONGEST + 1] = {0};
    for (int j = 0; j <= length; j++) row[j] = j;
    for (int i = 0; i < LONGEST && a[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            const bool differs = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]);
            const int above = row[j];
            row[j] = (int)fp4_min(diagonal + differs, fp4_min(above, row[j - 1]) + 1);
            diagonal = above;
        }
    }
    return row[length];
}

void fp4_nearest_offer(fp4_nearest *nearest, const char *name)
{
    const size_t length = strlen(nearest->wanted);
    const bool cut_short = length >= SHORTEST_PREFIX && strncmp(name, nearest->wanted, length) == 0;
    const int found = (int)fp4_min(distance(nearest->wanted, name), cut_short ? 2 : LONGEST);
    if (nearest->best[0] && found >= nearest->distance) return;
    nearest->distance = found;
    snprintf(nearest->best, sizeof nearest->best, "%s", name);
}
