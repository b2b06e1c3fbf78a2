/* A tensor's name, looked up in each kind of source. */
#include <stdlib.h>

#include "io/hdf5/library.h"
#include "io/source.h"
#include "quant/alloc.h"
#include "tests/fuzz/fuzz.h"

static const char HEADER[] =
    "{\"w\":{\"dtype\":\"BF16\",\"shape\":[2,4],\"data_offsets\":[0,16]},"
    "\"e.10_packed\":{\"dtype\":\"U8\",\"shape\":[1,16],\"data_offsets\":[16,32]},"
    "\"e.10_scale\":{\"dtype\":\"U8\",\"shape\":[1,1],\"data_offsets\":[32,33]},"
    "\"e.9\":{\"dtype\":\"I8\",\"shape\":[3],\"data_offsets\":[33,36]}}";

static void write_hdf5(const char *path)
{
    const hid_t file = fp4_hdf5_create(path), space = H5Screate_simple(1, (hsize_t[]){2}, NULL);
    const hid_t group = H5Gcreate2(file, "e", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    const hid_t dataset =
        H5Dcreate2(group, "w", H5T_IEEE_F32BE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, (float[]){1, 2});
    H5Lcreate_soft("/e", group, "again", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_soft("/gone", file, "broken", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_external("gone.h5", "/w", file, "far", H5P_DEFAULT, H5P_DEFAULT);
    const hid_t made[] = {dataset, group, space, file};
    for (int i = 0; i < FP4_COUNT(made); i++) fp4_hdf5_close(made[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const paths[] = {"names.h5", "names.safetensors"};
    static bool written;
    if (!written) {
        write_hdf5(paths[0]);
        fuzz_write_safetensors(paths[1], HEADER, strlen(HEADER));
        written = true;
    }
    char *name = strndup((const char *)data, size);
    fuzz_read_tensor(fp4_random_source(), name);
    /* Opened anew, since a source tires of searching for the nearest name. */
    for (int i = 0; i < FP4_COUNT(paths); i++) {
        fp4_source *source;
        fp4_error err;
        REQUIRE(!fp4_source_open(paths[i], &source, &err));
        fuzz_read_tensor(source, name);
        source->close(source);
    }
    free(name);
    return 0;
}
