#include "io/hdf5/input.h"

#include <stdlib.h>

#include "io/nearest.h"
#include "quant/alloc.h"

static herr_t offer_name(hid_t group, const char *name, const H5L_info_t *link, void *nearest)
{
    fp4_nearest_offer(nearest, name);
    return 0;
}

static void suggest(hid_t file, const char *name, bool search, fp4_error *err)
{
    fp4_nearest nearest = {.wanted = name + (name[0] == '/')};
    if (search) H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, offer_name, &nearest);
    if (nearest.best[0])
        fp4_error_set(err, "no such dataset; the nearest name is /%s", nearest.best);
    else
        fp4_error_set(err, "no such dataset; give a name that `h5ls -r` lists");
}

static void explain_link(hid_t file, const char *path, const H5L_info_t *link, fp4_error *err)
{
    char *value = fp4_calloc(link->u.val_size + 1, 1);
    const char *other = NULL, *target = value;
    H5Lget_val(file, path, value, link->u.val_size, H5P_DEFAULT);
    if (link->type == H5L_TYPE_EXTERNAL)
        H5Lunpack_elink_val(value, link->u.val_size, NULL, &other, &target);
    if (other)
        fp4_error_set(err,
                      "%s is a broken link to %s in %s; bring that file, whole, beside this one",
                      path, target, other);
    else
        fp4_error_set(err, "%s is a broken link to %s; name the dataset itself", path, target);
    free(value);
}

/* Explains why one component of a name does not open. Returns false if it has no link at all. */
static bool explain_step(hid_t file, const char *path, fp4_hdf5_cause cause, fp4_error *err)
{
    H5L_info_t link;
    if (H5Lget_info(file, path, &link, H5P_DEFAULT) < 0) return false;
    if (link.type == H5L_TYPE_HARD || cause != FP4_HDF5_DAMAGED)
        fp4_error_set(err, "%s", fp4_hdf5_explain(cause));
    else
        explain_link(file, path, &link, err);
    return true;
}

fp4_status fp4_explain_missing_dataset(hid_t file, const char *name, bool search, fp4_error *err)
{
    bool opens = name[0] != 0, explained = false;
    for (const char *end = name; opens && *end;) {
        end = strchrnul(end + 1, '/');
        char *path = fp4_text("%.*s", (int)(end - name), name);
        const hid_t object = H5Oopen(file, path, H5P_DEFAULT);
        opens = object >= 0;
        if (!opens) explained = explain_step(file, path, fp4_hdf5_last_cause(), err);
        fp4_hdf5_close(object);
        free(path);
    }
    if (opens)
        fp4_error_set(err, "it is a group, or a type; name a dataset that `h5ls -r` lists");
    else if (!explained)
        suggest(file, name, search, err);
    return FP4_ERR_INPUT;
}
