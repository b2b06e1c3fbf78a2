#include "io/hdf5/library.h"

#ifdef FP4_HAVE_LZF
#include <errno.h>
#include <limits.h>
#include <lzf.h>

enum { FILTER_LZF = 32000, CHUNK_BYTES_AT = 2 };

/* Old files do not record a chunk's size, and an earlier filter may have added to it, so the buffer
 * doubles until it is large enough. It is zeroed, since HDF5 reads a whole chunk from it however
 * few bytes were decompressed. */
static size_t decompress(unsigned flags, size_t value_count, const unsigned values[], size_t bytes,
                         size_t *capacity, void **buffer)
{
    if (!(flags & H5Z_FLAG_REVERSE) || bytes == 0 || bytes > UINT_MAX) return 0;
    const bool sized = value_count > CHUNK_BYTES_AT && values[CHUNK_BYTES_AT] > 0;
    for (size_t room = sized ? values[CHUNK_BYTES_AT] : 2 * bytes; room <= UINT_MAX; room *= 2) {
        void *chunk = H5allocate_memory(room, true);
        if (!chunk) return 0;
        const unsigned made = lzf_decompress(*buffer, bytes, chunk, room);
        const bool needs_room = made == 0 && errno == E2BIG;
        H5free_memory(made ? *buffer : chunk);
        if (needs_room) continue;
        if (made) *buffer = chunk;
        if (made) *capacity = room;
        return made;
    }
    return 0;
}

void fp4_hdf5_add_lzf(void)
{
    H5Zregister(&(H5Z_class2_t){.version = H5Z_CLASS_T_VERS,
                                .id = FILTER_LZF,
                                .decoder_present = true,
                                .name = "lzf",
                                .filter = decompress});
}
#else
void fp4_hdf5_add_lzf(void) {}
#endif
