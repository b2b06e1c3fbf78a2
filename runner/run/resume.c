#include "runner/run/resume.h"

#include <fcntl.h>
#include <unistd.h>

#include "io/salvage.h"
#include "runner/plan/item.h"

static int by_item(const void *a, const void *b)
{
    const fp4_row *x = a, *y = b;
    const int order = strcmp(x->layer, y->layer);
    return order ? order : strcmp(x->recipe, y->recipe);
}

fp4_status fp4_resume_rows(fp4_result_file *file, const fp4_agenda *agenda, fp4_row *earlier,
                           int64_t count, fp4_error *err)
{
    qsort(earlier, count, sizeof *earlier, by_item);
    for (fp4_row *row = file->rows; row < file->rows + agenda->item_count; row++) {
        fp4_row *old = bsearch(row, earlier, count, sizeof *earlier, by_item);
        if (!old) continue;
        if (strcmp(old->fingerprint, row->fingerprint) == 0) {
            if (fp4_row_is(old, FP4_DONE)) *row = *old;
            row->attempts = old->attempts;
        }
        FP4_SET_TEXT(old->status, FP4_PENDING); /* it is accounted for */
    }
    const fp4_row *example = NULL;
    int64_t unnamed = 0;
    for (const fp4_row *old = earlier; old < earlier + count; old++)
        if (fp4_row_is(old, FP4_DONE) && unnamed++ == 0) example = old;
    if (!example) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: this run would discard %s that it does not name, such as %s %s; run them "
                    "too, choose another output, or pass --fresh to start over",
                    file->path, fp4_counted(unnamed, "finished item").text, example->layer,
                    example->recipe);
}

static fp4_status copy_item(fp4_result_file *file, const fp4_layer *layer, int recipe,
                            fp4_salvage *from, int to, fp4_error *err)
{
    const int64_t item = layer->first_item + recipe,
                  *offsets = file->offsets + file->first_dataset[item];
    int count;
    fp4_dataset *datasets = fp4_item_datasets(layer, recipe, &count);
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < count; i++) {
        char *path = fp4_dataset_path(layer, recipe, &datasets[i]);
        status = fp4_salvage_copy(from, path, fp4_dataset_bytes(&datasets[i]), to, offsets[i], err);
        free(path);
    }
    free(datasets);
    if (status != FP4_ERR_INPUT) return status;
    fp4_say("warning: %s; its item runs again", err->text);
    fp4_item_row(layer, recipe, &file->rows[item]);
    return FP4_OK;
}

fp4_status fp4_resume_data(fp4_result_file *file, const fp4_agenda *agenda, const char *temporary,
                           fp4_error *err)
{
    fp4_salvage *from;
    fp4_status status = fp4_salvage_open(file->path, &from, err);
    if (status) return status;
    const int to = open(temporary, O_WRONLY | O_CLOEXEC);
    status =
        to < 0 ? fp4_disk_failure(file->path, "reopen", err) : fp4_reserve(to, file->path, err);
    for (const fp4_layer *layer = agenda->layers; layer < agenda->layers + agenda->layer_count;
         layer++)
        for (int recipe = 0; !status && recipe < layer->settings->recipe_count; recipe++) {
            fp4_row *row = &file->rows[layer->first_item + recipe];
            if (fp4_row_is(row, FP4_DONE)) status = copy_item(file, layer, recipe, from, to, err);
            fp4_row_seal(row);
        }
    if (!status)
        status =
            fp4_write_at(to, file->path, file->rows, agenda->item_count * (int64_t)sizeof(fp4_row),
                         file->rows_offset, err);
    if (to >= 0) close(to);
    fp4_salvage_close(from);
    return status;
}
