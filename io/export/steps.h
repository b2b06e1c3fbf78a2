/* What the files of io/export/ share. Others use export.h. */
#ifndef FP4_IO_EXPORT_STEPS_H
#define FP4_IO_EXPORT_STEPS_H

#include "io/export/export.h"
#include "io/text.h"

/* Formatted text that the plan owns. */
#define FP4_PLAN_TEXT(plan, ...)                                                                   \
    ((const char *)fp4_arena_keep(&(plan)->arena, fp4_text(__VA_ARGS__)))

static inline void fp4_add_note(fp4_export *plan, const char *note)
{
    plan->notes = fp4_grow(plan->notes, plan->note_count, sizeof note);
    plan->notes[plan->note_count++] = note;
}

#define FP4_NOTE(plan, ...) fp4_add_note(plan, FP4_PLAN_TEXT(plan, __VA_ARGS__))

static inline fp4_entry_fate *fp4_fate_of(const fp4_export *plan, const fp4_checkpoint_entry *entry)
{
    return &plan->fates[entry - plan->checkpoint->entries];
}

static inline fp4_scheme fp4_module_scheme(const fp4_module *module)
{
    return module->layer ? module->layer->scheme : (fp4_scheme){0};
}

/* Numbers a key in `numbers`, an object: a new key gets the next number. */
static inline int fp4_number_of(json_t *numbers, const char *key)
{
    if (!json_object_get(numbers, key) &&
        json_object_set_new_nocheck(numbers, key,
                                    json_integer((json_int_t)json_object_size(numbers))))
        fp4_no_memory();
    return (int)json_integer_value(json_object_get(numbers, key));
}

static inline bool fp4_is_in_language_model(const char *name)
{
    static const char *const known[] = {"layers.*",
                                        "model.layers.*",
                                        "model.language_model.layers.*",
                                        "language_model.model.layers.*",
                                        "*lm_head",
                                        NULL};
    return fp4_matches_any(name, known);
}

/* --- The steps, in their order. */

/* Checks the layers' rows, and reads from the result which weights they have. */
fp4_status fp4_export_read_layers(fp4_export *plan, fp4_error *err);

/* Enters each layer in the fates of its weights. */
fp4_status fp4_export_claim_weights(fp4_export *plan, fp4_error *err);

/* Spares or refuses layers until all that a server fuses has one scheme. */
fp4_status fp4_export_unite_fates(fp4_export *plan, fp4_error *err);

fp4_status fp4_export_list_modules(fp4_export *plan, fp4_error *err);

/* Warns of layers that compute something other than the model does with their weights. */
void fp4_export_compare_blocks(fp4_export *plan);

fp4_status fp4_export_check_loaders(fp4_export *plan, fp4_error *err);

/* Sets the maxima of the matrices and of the modules. */
fp4_status fp4_export_choose_scales(fp4_export *plan, fp4_error *err);

/* Fails unless the checkpoint has the values that were studied. */
fp4_status fp4_export_verify_source(fp4_export *plan, fp4_error *err);

fp4_status fp4_export_copy_small_files(fp4_export *plan, const fp4_new_folder *folder,
                                       fp4_error *err);
fp4_status fp4_export_write_config(fp4_export *plan, const fp4_new_folder *folder, fp4_error *err);
fp4_status fp4_export_write_shards(fp4_export *plan, const fp4_new_folder *folder, fp4_error *err);

#endif
