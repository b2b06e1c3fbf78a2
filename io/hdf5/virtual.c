#include "io/hdf5/input.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "quant/alloc.h"

typedef struct {
    hsize_t start[H5S_MAX_RANK], stride[H5S_MAX_RANK], count[H5S_MAX_RANK], block[H5S_MAX_RANK];
} hyperslab;

static bool read_regular(hid_t selection, hyperslab *out)
{
    return H5Sget_select_type(selection) == H5S_SEL_HYPERSLABS &&
           H5Sis_regular_hyperslab(selection) > 0 &&
           H5Sget_regular_hyperslab(selection, out->start, out->stride, out->count, out->block) >=
               0;
}

/* The dimension in which a selection is unlimited, or -1. */
static int endless_dimension(hid_t selection, hyperslab *own)
{
    const int rank = read_regular(selection, own) ? H5Sget_simple_extent_ndims(selection) : 0;
    for (int i = 0; i < rank; i++)
        if (own->count[i] == H5S_UNLIMITED || own->block[i] == H5S_UNLIMITED) return i;
    return -1;
}

/* How many indices an unlimited selection has in one dimension, within the extent of `space`. */
static hsize_t indices_within(const hyperslab *own, int dimension, hid_t space)
{
    hsize_t sizes[H5S_MAX_RANK] = {0};
    H5Sget_simple_extent_dims(space, sizes, NULL);
    const hsize_t start = own->start[dimension], stride = own->stride[dimension];
    const hsize_t block = own->block[dimension];
    if (sizes[dimension] <= start) return 0;
    const hsize_t span = sizes[dimension] - start;
    if (block == H5S_UNLIMITED) return span;
    return span / stride * block + (span % stride < block ? span % stride : block);
}

static void take_away_blocks(hid_t rest, hid_t selection)
{
    const int rank = H5Sget_simple_extent_ndims(selection);
    const int64_t count = fp4_max(H5Sget_select_hyper_nblocks(selection), 0);
    hsize_t *corners = fp4_calloc(count, 2 * sizeof *corners * rank), sizes[H5S_MAX_RANK];
    H5Sget_select_hyper_blocklist(selection, 0, count, corners);
    for (const hsize_t *low = corners; low < corners + count * 2 * rank; low += 2 * rank) {
        for (int i = 0; i < rank; i++) sizes[i] = low[rank + i] - low[i] + 1;
        H5Sselect_hyperslab(rest, H5S_SELECT_NOTB, low, NULL, sizes, NULL);
    }
    free(corners);
}

static void take_away(hid_t rest, hid_t selection)
{
    hyperslab own;
    if (H5Sget_select_type(selection) == H5S_SEL_ALL)
        H5Sselect_none(rest);
    else if (read_regular(selection, &own))
        H5Sselect_hyperslab(rest, H5S_SELECT_NOTB, own.start, own.stride, own.count, own.block);
    else if (H5Sget_select_type(selection) == H5S_SEL_HYPERSLABS)
        take_away_blocks(rest, selection);
}

fp4_status fp4_virtual_check_cover(hid_t dataset, hid_t creation, fp4_error *err)
{
    const hid_t rest = H5Dget_space(dataset);
    size_t mappings = 0;
    H5Sselect_all(rest);
    H5Pget_virtual_count(creation, &mappings);
    for (size_t i = 0; i < mappings && H5Sget_select_npoints(rest) > 0; i++) {
        const hid_t selection = H5Pget_virtual_vspace(creation, i);
        take_away(rest, selection);
        fp4_hdf5_close(selection);
    }
    const int64_t missing = H5Sget_select_npoints(rest);
    fp4_hdf5_close(rest);
    if (missing == 0) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%" PRId64 " of its elements were never written: it is virtual, and maps no "
                    "source to them; map all of it",
                    missing);
}

static bool has_block_number(const char *pattern)
{
    for (const char *at = strchr(pattern, '%'); at && at[1]; at = strchr(at + 2, '%'))
        if (at[1] == 'b') return true;
    return false;
}

int64_t fp4_virtual_block_count(hid_t dataset, hid_t creation, size_t mapping)
{
    char file[PATH_MAX] = "", name[PATH_MAX] = "";
    H5Pget_virtual_filename(creation, mapping, file, sizeof file);
    H5Pget_virtual_dsetname(creation, mapping, name, sizeof name);
    if (!has_block_number(file) && !has_block_number(name)) return 1;
    const hid_t selection = H5Pget_virtual_vspace(creation, mapping), space = H5Dget_space(dataset);
    hyperslab own;
    const int dimension = endless_dimension(selection, &own);
    const int64_t count = dimension < 0
                              ? 1
                              : fp4_ceil_div((int64_t)indices_within(&own, dimension, space),
                                             fp4_max((int64_t)own.block[dimension], 1));
    fp4_hdf5_close(space);
    fp4_hdf5_close(selection);
    return fp4_max(count, 1);
}

char *fp4_virtual_name(const char *pattern, int64_t block)
{
    enum { MAX_DIGITS = 20 };
    char *name = fp4_calloc(strlen(pattern) + 1, MAX_DIGITS / 2), *to = name;
    for (const char *at = pattern; *at; at++) {
        const bool escape = at[0] == '%' && at[1];
        at += escape;
        if (escape && *at == 'b')
            to += sprintf(to, "%" PRId64, block);
        else
            *to++ = *at;
    }
    return name;
}

static bool reaches(hid_t taken, hid_t space)
{
    hsize_t low[H5S_MAX_RANK], high[H5S_MAX_RANK], sizes[H5S_MAX_RANK];
    const int rank = H5Sget_simple_extent_dims(space, sizes, NULL);
    if (rank != H5Sget_simple_extent_ndims(taken) || H5Sget_select_bounds(taken, low, high) < 0)
        return false;
    for (int i = 0; i < rank; i++)
        if (high[i] >= sizes[i]) return false;
    return true;
}

static bool suffices(hid_t filled, hid_t whole, hid_t taken, hid_t space)
{
    hyperslab to, from;
    const int to_dimension = endless_dimension(filled, &to);
    const int from_dimension = endless_dimension(taken, &from);
    if (to_dimension >= 0 && from_dimension >= 0)
        return indices_within(&from, from_dimension, space) >=
               indices_within(&to, to_dimension, whole);
    if (H5Sget_select_type(taken) != H5S_SEL_ALL) return reaches(taken, space);
    int64_t wanted = to_dimension < 0 ? H5Sget_select_npoints(filled) : 1;
    for (int i = 0; to_dimension >= 0 && i < H5Sget_simple_extent_ndims(filled); i++)
        wanted *= (int64_t)(to.block[i] * (i == to_dimension ? 1 : to.count[i]));
    return H5Sget_simple_extent_npoints(space) == wanted;
}

bool fp4_virtual_source_suffices(hid_t dataset, hid_t creation, size_t mapping, hid_t source)
{
    const hid_t spaces[] = {H5Pget_virtual_vspace(creation, mapping), H5Dget_space(dataset),
                            H5Pget_virtual_srcspace(creation, mapping), H5Dget_space(source)};
    const bool enough = H5Sget_select_type(spaces[0]) == H5S_SEL_NONE ||
                        suffices(spaces[0], spaces[1], spaces[2], spaces[3]);
    for (int i = 0; i < FP4_COUNT(spaces); i++) fp4_hdf5_close(spaces[i]);
    return enough;
}
