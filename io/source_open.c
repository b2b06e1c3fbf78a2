/* Chooses the kind of source for a path. It is the only file that knows all the kinds. */
#include <string.h>
#include <sys/stat.h>

#include "io/checkpoint/checkpoint.h"
#include "io/source.h"

fp4_status fp4_source_open(const char *path, fp4_source **source, fp4_error *err)
{
    struct stat about;
    if ((stat(path, &about) == 0 && S_ISDIR(about.st_mode)) || fp4_is_safetensors(path))
        return fp4_checkpoint_source(path, source, err);
    const fp4_status status = fp4_hdf5_source(path, source, err);
    /* If the file is of neither kind but is named .safetensors, that reader's error helps more. */
    const char *suffix = strrchr(path, '.');
    if (status && suffix && strcmp(suffix, ".safetensors") == 0)
        return fp4_checkpoint_source(path, source, err);
    return status;
}
