#include "io/result/manifest.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "quant/alloc.h"

int64_t fp4_manifest_key(const char *layer, const char *recipe)
{
    return (int64_t)XXH3_64bits_withSeed(recipe, strlen(recipe), XXH3_64bits(layer, strlen(layer)));
}

fp4_manifest_entry *fp4_manifest_add(fp4_manifest *manifest)
{
    manifest->entries = fp4_grow(manifest->entries, manifest->count, sizeof *manifest->entries);
    return &manifest->entries[manifest->count++];
}

static int by_item(const void *a, const void *b)
{
    const int64_t x = (*(fp4_manifest_entry *const *)a)->item,
                  y = (*(fp4_manifest_entry *const *)b)->item;
    return (x > y) - (x < y);
}

void fp4_manifest_index(fp4_manifest *manifest)
{
    manifest->sorted = fp4_calloc(manifest->count, sizeof(fp4_manifest_entry *));
    for (int64_t i = 0; i < manifest->count; i++) manifest->sorted[i] = &manifest->entries[i];
    qsort(manifest->sorted, manifest->count, sizeof(fp4_manifest_entry *), by_item);
}

fp4_manifest_entry *fp4_manifest_find(const fp4_manifest *manifest, int64_t key)
{
    if (manifest->count == 0) return NULL;
    const fp4_manifest_entry *like = &(fp4_manifest_entry){.item = key};
    fp4_manifest_entry **found =
        bsearch(&like, manifest->sorted, manifest->count, sizeof(fp4_manifest_entry *), by_item);
    return found ? *found : NULL;
}

fp4_manifest_entry *fp4_manifest_entry_of(const fp4_manifest *manifest, const fp4_result_row *row)
{
    return fp4_manifest_find(manifest, fp4_manifest_key(row->layer, row->recipe));
}

void fp4_manifest_free(fp4_manifest *manifest)
{
    free(manifest->entries);
    free(manifest->sorted);
    *manifest = (fp4_manifest){0};
}
