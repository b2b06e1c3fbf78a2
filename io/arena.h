/* An arena owns many small allocations, such as those of a job and its plan, and frees them
 * together. */
#ifndef FP4_IO_ARENA_H
#define FP4_IO_ARENA_H

#include <stdlib.h>

#include "quant/alloc.h"

typedef struct {
    void **blocks;
    size_t count;
} fp4_arena;

/* Makes the arena the owner of a block from malloc(), and returns the block. */
static inline void *fp4_arena_keep(fp4_arena *arena, void *block)
{
    arena->blocks = fp4_grow(arena->blocks, arena->count, sizeof block);
    return arena->blocks[arena->count++] = block;
}

static inline void *fp4_arena_array(fp4_arena *arena, size_t count, size_t size)
{
    return fp4_arena_keep(arena, fp4_calloc(count, size));
}

static inline void fp4_arena_free(fp4_arena *arena)
{
    for (size_t i = 0; i < arena->count; i++) free(arena->blocks[i]);
    free(arena->blocks);
    *arena = (fp4_arena){0};
}

#endif
