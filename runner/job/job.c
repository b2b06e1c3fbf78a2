#include "runner/job/job.h"

#include "io/result/tables.h"
#include "runner/job/parse.h"
#include "runner/job/settings.h"

static fp4_setting_reader reader_of(fp4_job *job, const fp4_variables *variables)
{
    return (fp4_setting_reader){
        .arena = &job->arena, .diagnostics = &job->diagnostics, .variables = variables};
}

/* A path in the job file is relative to that file. */
static const char *resolve(fp4_job *job, const config_setting_t *setting, const char *path)
{
    const char *own = job->diagnostics.path, *slash = strrchr(own, '/');
    if (!path || !path[0] || path[0] == '/' || !slash || fp4_is_override(setting)) return path;
    return fp4_arena_keep(&job->arena, fp4_text("%.*s%s", (int)(slash + 1 - own), own, path));
}

static void read_inputs(fp4_job *job, const config_setting_t *group)
{
    const fp4_setting_reader reader = reader_of(job, NULL);
    if (!config_setting_is_group(group)) {
        fp4_diagnose(&job->diagnostics, group, "inputs: write it as { w = \"weights.h5\"; }");
        return;
    }
    job->input_count = config_setting_length(group);
    job->inputs = fp4_arena_array(&job->arena, job->input_count, sizeof *job->inputs);
    for (int i = 0; i < job->input_count; i++) {
        const config_setting_t *setting = config_setting_get_elem(group, i);
        const char *path = resolve(job, setting, fp4_read_text(&reader, setting, false));
        job->inputs[i] = (fp4_input){config_setting_name(setting), path, setting};
        if (strcmp(job->inputs[i].alias, "random") == 0)
            fp4_diagnose(&job->diagnostics, setting,
                         "inputs: `random` is built in; choose another alias");
    }
}

fp4_named_recipe *fp4_own_recipes(fp4_job *job, fp4_settings *layer)
{
    fp4_named_recipe *own = fp4_arena_array(&job->arena, layer->recipe_count, sizeof *own);
    for (int i = 0; i < layer->recipe_count; i++) own[i] = layer->recipes[i];
    layer->recipes = own;
    return own;
}

static void share_scales(fp4_job *job, fp4_settings *layer)
{
    fp4_named_recipe *own = fp4_own_recipes(job, layer);
    for (int i = 0; i < layer->recipe_count; i++) own[i].shared_scale = true;
}

/* Reads one copy of the layer for each combination of its `each`. The copies mostly repeat the same
 * errors, so reading stops after many of them. */
static void read_layer(fp4_job *job, const config_setting_t *group, const fp4_settings *base)
{
    const fp4_setting_reader plain = reader_of(job, NULL);
    const long enough = job->diagnostics.reported + 10L * FP4_MAX_DIAGNOSTICS;
    fp4_each each;
    if (!config_setting_is_group(group)) {
        fp4_diagnose(&job->diagnostics, group, "layers: write each one as { name = ...; }");
        return;
    }
    if (!fp4_each_read(&plain, config_setting_get_member(group, "each"), &each)) return;
    for (int64_t i = 0; i < each.combinations && job->diagnostics.reported < enough; i++) {
        const fp4_variables variables = fp4_each_combination(&each, i, &job->arena);
        const fp4_setting_reader reader = reader_of(job, &variables);
        fp4_settings layer = *base;
        layer.source = group;
        if (!fp4_settings_read(&reader, group, FP4_IN_LAYER, &layer)) continue;
        if (!fp4_check_operands(&job->diagnostics, &layer)) continue;
        if (layer.shared_scale) share_scales(job, &layer);
        job->layers = fp4_grow(job->layers, job->layer_count, sizeof layer);
        job->layers[job->layer_count++] = layer;
    }
}

static void read_layers(fp4_job *job, const config_setting_t *list, const fp4_settings *base)
{
    const fp4_setting_reader plain = reader_of(job, NULL);
    if (!config_setting_is_list(list) || config_setting_length(list) == 0) {
        fp4_diagnose(&job->diagnostics, list, "layers: write one or more as ( { ... }, { ... } )");
        return;
    }
    if (!fp4_check_size_limits(&plain, list, base->recipe_count)) return;
    for (int i = 0; i < config_setting_length(list) && job->diagnostics.count < FP4_MAX_DIAGNOSTICS;
         i++)
        read_layer(job, config_setting_get_elem(list, i), base);
}

static int by_name(const void *a, const void *b, void *layers)
{
    const int i = *(const int *)a, j = *(const int *)b;
    const int order = strcmp(((fp4_settings *)layers)[i].name, ((fp4_settings *)layers)[j].name);
    return order ? order : i - j;
}

static void check_unique_names(fp4_job *job)
{
    int *order = fp4_calloc(job->layer_count, sizeof *order);
    for (int i = 0; i < job->layer_count; i++) order[i] = i;
    qsort_r(order, job->layer_count, sizeof *order, by_name, job->layers);
    for (int i = 1; i < job->layer_count; i++) {
        const fp4_settings *first = &job->layers[order[i - 1]], *second = &job->layers[order[i]];
        if (strcmp(first->name, second->name) != 0) continue;
        fp4_diagnose(&job->diagnostics, fp4_setting_or_layer(second, "name"),
                     "two layers are named \"%s\"; %s", first->name,
                     first->source == second->source ? "put every variable of `each` in the name"
                                                     : "rename one");
    }
    free(order);
}

void fp4_job_read(fp4_job *job, const fp4_job_request *request)
{
    *job = (fp4_job){.only = request->only,
                     .overridden = request->overrides.count > 0,
                     .diagnostics.path = request->path};
    config_init(&job->config);
    job->text = fp4_arena_keep(&job->arena, fp4_job_parse(&job->config, &job->diagnostics));
    if (!job->text) return;
    for (int i = 0; i < request->overrides.count; i++)
        fp4_override(&job->config, request->overrides.items[i], &job->diagnostics);

    const fp4_setting_reader reader = reader_of(job, NULL);
    fp4_settings base = {.source = config_root_setting(&job->config)};
    fp4_settings_default(&reader, FP4_IN_JOB | FP4_IN_LAYER, &base);
    fp4_settings_read(&reader, base.source, FP4_IN_JOB, &base);
    job->output = request->output
                      ? request->output
                      : resolve(job, fp4_setting_or_layer(&base, "output"), base.output);
    if (base.output && strpbrk(base.output, "\n\r\t\f"))
        fp4_diagnose(&job->diagnostics, fp4_setting_or_layer(&base, "output"),
                     "output: \"%s\" has a control character", base.output);
    job->replicated = base.distribute == FP4_REPLICATE;
    job->accept = base.accept;

    const config_setting_t *inputs = config_setting_get_member(base.source, "inputs");
    const config_setting_t *layers = config_setting_get_member(base.source, "layers");
    if (inputs) read_inputs(job, inputs);
    if (layers) read_layers(job, layers, &base);
    check_unique_names(job);
    fp4_select_layers(job, request);
}

void fp4_job_free(fp4_job *job)
{
    if (job->layers != job->all_layers) free(job->layers);
    free(job->all_layers);
    fp4_diagnostics_free(&job->diagnostics);
    fp4_arena_free(&job->arena);
    config_destroy(&job->config);
}
