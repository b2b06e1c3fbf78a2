/* From a tile to its group, for kernels that number all groups' tiles in one grid. */
#ifndef FP4_KERNELS_GFX950_GROUPS_H
#define FP4_KERNELS_GFX950_GROUPS_H

#include "kernels/gpu/runtime.h"

/* The last group whose first_tile is at or before `tile`; any others that begin there are empty. */
template <class Group>
FP4_DEVICE int fp4_group_of_tile(const Group *groups, int count, int64_t tile)
{
    int low = 0;
    for (int high = count; high - low > 1;) {
        const int middle = (low + high) / 2;
        (groups[middle].first_tile <= tile ? low : high) = middle;
    }
    return low;
}

#endif
