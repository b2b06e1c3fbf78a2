/* Finds the known name that a mistyped one is closest to. */
#ifndef FP4_IO_NEAREST_H
#define FP4_IO_NEAREST_H

/* Initialize one as {.wanted = name}, then call fp4_nearest_offer() with every known name. */
typedef struct {
    const char *wanted;
    int distance;
    char best[256]; /* empty until something was offered */
} fp4_nearest;

void fp4_nearest_offer(fp4_nearest *nearest, const char *name);

#endif
