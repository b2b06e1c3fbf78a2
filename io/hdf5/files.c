#include "io/hdf5/input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"
#include "io/input_files.h"
#include "quant/alloc.h"
#include "quant/random.h"

/* A virtual dataset's sources may be virtual too, and may lead back to it. */
enum { DEEPEST = 8, MAX_SOURCES = 100000 };

typedef struct {
    fp4_tensor *tensor;
    int depth, sources;
    /* Source files that HDF5 will hold open; a repeated one may count twice. */
    long files, max_files;
    uint64_t last_file;
} walk;

/* One mapping of a virtual dataset. */
typedef struct {
    hid_t dataset, creation;
    size_t index;
    const char *own; /* the dataset's file */
} mapping;

static fp4_status visit(walk *self, hid_t dataset, fp4_error *err);

/* With a NULL `tensor`, it only checks that the file is there. */
static fp4_status add_file(const char *path, uint64_t min_bytes, fp4_tensor *tensor, fp4_error *err)
{
    struct stat about;
    if (stat(path, &about) != 0)
        return fp4_fail(err, FP4_ERR_INPUT, "its data is in %s: %s; bring that file too", path,
                        strerror(errno));
    if ((uint64_t)about.st_size < min_bytes)
        return fp4_fail(err, FP4_ERR_INPUT, "its data is in %s: %s", path,
                        fp4_hdf5_explain(FP4_HDF5_CUT_SHORT));
    if (!tensor) return FP4_OK;
    fp4_tensor_add_file(tensor, path, &about);
    tensor->file_bytes += about.st_size;
    tensor->file_time_ns += about.st_mtim.tv_sec * UINT64_C(1000000000) + about.st_mtim.tv_nsec;
    return FP4_OK;
}

static char *beside(const char *file, const char *name)
{
    char *folder = fp4_folder_of(file), *path = fp4_text("%s/%s", folder, name);
    free(folder);
    return path;
}

/* Finds a virtual dataset's source file in the places where HDF5 looks: at an absolute path, beside
 * the file, in the working directory, and beside the file's target if it is a link. */
static char *find_source(const char *own, const char *name)
{
    if (strcmp(name, ".") == 0) return fp4_text("%s", own);
    const char *relative = name[0] == '/' ? basename(name) : name;
    char *real = fp4_follow_links(own), *found = NULL;
    char *places[] = {name[0] == '/' ? fp4_text("%s", name) : beside(own, name),
                      beside(own, relative), fp4_text("%s", relative), beside(real, relative)};
    for (int i = 0; i < FP4_COUNT(places); i++) {
        if (!found && access(places[i], F_OK) == 0)
            found = places[i];
        else
            free(places[i]);
    }
    free(real);
    return found ? found : fp4_text("%s", name);
}

/* HDF5 converts a source's numbers to the virtual dataset's type, which corrupts bf16 that is
 * stored as integers: from int16 to uint16, every negative value becomes 0. */
static fp4_status check_types(hid_t dataset, hid_t source, const fp4_tensor *from, fp4_tensor *to,
                              fp4_error *err)
{
    const hid_t own = H5Dget_type(dataset), other = H5Dget_type(source);
    const H5T_class_t class = H5Tget_class(own);
    const bool bits = class != H5T_FLOAT && to->stored != FP4_STORED_INTEGER;
    const bool fits = class == H5Tget_class(other) &&
                      (!bits || class != H5T_INTEGER || H5Tget_sign(own) == H5Tget_sign(other));
    fp4_hdf5_close(other);
    fp4_hdf5_close(own);
    if (bits && to->stored == FP4_STORED_BITS) to->stored = from->stored;
    if (fits && (!bits || from->stored == FP4_STORED_BITS || from->stored == to->stored))
        return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "its type is not the virtual dataset's; give them the same type");
}

static fp4_status visit_source(walk *self, const mapping *map, hid_t file, const char *name,
                               fp4_error *err)
{
    const hid_t source = H5Dopen2(file, name, H5P_DEFAULT);
    if (source < 0) return fp4_explain_missing_dataset(file, name, false, err);
    fp4_tensor own = {0};
    fp4_status status =
        fp4_input_examine(source, self->tensor->stored == FP4_STORED_INTEGER, &own, err);
    if (!status) status = check_types(map->dataset, source, &own, self->tensor, err);
    if (!status && !fp4_virtual_source_suffices(map->dataset, map->creation, map->index, source))
        status =
            fp4_fail(err, FP4_ERR_INPUT, "it is %s, which is not what was mapped; map it again",
                     fp4_dims_format(&own.dims).text);
    if (own.missing != 0 && self->tensor->missing == 0) self->tensor->missing = own.missing;
    if (!status && own.missing != 0 && !isnan(own.missing) && own.missing != self->tensor->missing)
        status =
            fp4_fail(err, FP4_ERR_INPUT, "its _FillValue is not the others'; give them the same");
    self->depth++;
    if (!status) status = visit(self, source, err);
    self->depth--;
    fp4_hdf5_close(source);
    return status;
}

/* How many more files may be opened, less a reserve for what MPI and the GPU's driver open
 * later. */
static long files_left(void)
{
    enum { RESERVE = 200 };
    const int next = open("/", O_RDONLY | O_CLOEXEC);
    if (next >= 0) close(next);
    return next < 0 ? 0 : sysconf(_SC_OPEN_MAX) - next - RESERVE;
}

/* Refuses more source files than may be open. HDF5 opens them all at once, and silently reads zeros
 * in place of any that it cannot open. */
static fp4_status count_file(walk *self, const char *path, fp4_error *err)
{
    const uint64_t key = fp4_random_key(0, path);
    if (self->files == 0) self->max_files = files_left();
    self->files += key != self->last_file;
    self->last_file = key;
    if (self->files <= self->max_files) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it has more source files than may be open at once; raise `ulimit -Hn`, or "
                    "store the data itself");
}

static fp4_status visit_block(walk *self, const mapping *map, int64_t block, fp4_error *err)
{
    if (self->depth == DEEPEST || ++self->sources > MAX_SOURCES)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "its sources lead in a circle, lie more than %d deep, or are more than %d; "
                        "store the data itself",
                        DEEPEST, MAX_SOURCES);
    char pattern[PATH_MAX] = "";
    H5Pget_virtual_filename(map->creation, map->index, pattern, sizeof pattern);
    char *file_name = fp4_virtual_name(pattern, block), *path = find_source(map->own, file_name);
    H5Pget_virtual_dsetname(map->creation, map->index, pattern, sizeof pattern);
    char *name = fp4_virtual_name(pattern, block);
    hid_t file = H5I_INVALID_HID;
    fp4_status status = add_file(path, 0, NULL, err);
    if (!status) status = count_file(self, path, err);
    if (!status) status = fp4_hdf5_open(path, &file, err);
    if (!status) status = visit_source(self, map, file, name, err);
    /* Leave room for the cause. */
    if (status && file >= 0 && strlen(err->text) < sizeof err->text / 2)
        fp4_error_prefix(err, "source %s of %s", name, path);
    fp4_hdf5_close(file);
    free(name);
    free(path);
    free(file_name);
    return status;
}

static fp4_status visit_mappings(walk *self, mapping map, fp4_error *err)
{
    size_t count = 0;
    fp4_status status = FP4_OK;
    H5Pget_virtual_count(map.creation, &count);
    for (; !status && map.index < count; map.index++) {
        const int64_t blocks = fp4_virtual_block_count(map.dataset, map.creation, map.index);
        for (int64_t b = 0; !status && b < blocks; b++) status = visit_block(self, &map, b, err);
    }
    return status ? status : fp4_virtual_check_cover(map.dataset, map.creation, err);
}

static fp4_status add_raw_files(hid_t dataset, hid_t creation, fp4_tensor *tensor, fp4_error *err)
{
    char prefix[PATH_MAX] = "", name[PATH_MAX] = "";
    const hid_t properties = H5Dget_access_plist(dataset);
    H5Pget_efile_prefix(properties, prefix, sizeof prefix);
    fp4_hdf5_close(properties);
    fp4_status status = FP4_OK;
    hsize_t left = H5Dget_storage_size(dataset);
    for (int i = 0; !status && left > 0 && i < H5Pget_external_count(creation); i++) {
        off_t offset = 0;
        hsize_t bytes = 0;
        H5Pget_external(creation, i, sizeof name - 1, name, &offset, &bytes);
        if (bytes > left) bytes = left;
        left -= bytes;
        char *path =
            prefix[0] && name[0] != '/' ? fp4_text("%s/%s", prefix, name) : fp4_text("%s", name);
        status = add_file(path, offset + bytes, tensor, err);
        free(path);
    }
    return status;
}

static fp4_status visit(walk *self, hid_t dataset, fp4_error *err)
{
    char own[PATH_MAX] = "";
    const hid_t creation = H5Dget_create_plist(dataset);
    H5Fget_name(dataset, own, sizeof own);
    fp4_status status = add_file(own, 0, self->tensor, err);
    if (!status && H5Pget_layout(creation) == H5D_VIRTUAL)
        status = visit_mappings(self, (mapping){dataset, creation, .own = own}, err);
    if (!status && H5Pget_external_count(creation) > 0)
        status = add_raw_files(dataset, creation, self->tensor, err);
    fp4_hdf5_close(creation);
    return status;
}

fp4_status fp4_input_stat_files(hid_t dataset, fp4_tensor *tensor, fp4_error *err)
{
    return visit(&(walk){.tensor = tensor}, dataset, err);
}
