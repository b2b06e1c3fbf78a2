#include "runner/commands/command.h"
#include "runner/plan/item.h"
#include "runner/plan/plan.h"
#include "runner/run/pipeline.h"

static double saved_bytes(const fp4_agenda *agenda, const fp4_layer *layer)
{
    double bytes = 0;
    for (int64_t item = layer->first_item; item < layer->first_item + layer->item_count; item++) {
        int count;
        fp4_dataset *datasets = fp4_item_datasets(&agenda->items[item], &count);
        for (int i = 0; i < count; i++) bytes += (double)fp4_dataset_bytes(&datasets[i]);
        bytes += sizeof(fp4_row);
        free(datasets);
    }
    return bytes;
}

static void print_sizes(const fp4_agenda *agenda)
{
    double read = 0, saved = 0, memory = 0;
    for (const fp4_layer *layer = agenda->layers; layer < agenda->layers + agenda->layer_count;
         layer++) {
        read += fp4_layer_read_bytes(layer);
        saved += saved_bytes(agenda, layer);
        memory = fmax(memory, fp4_layer_memory(layer));
    }
    printf("%s in %s%s\n", fp4_counted(agenda->item_count, "item").text,
           fp4_counted(agenda->layer_count, "layer").text,
           agenda->job.replicated ? ", for each rank" : "");
    printf("input to read: %s\n", fp4_bytes_in_words(read).text);
    printf("rows that rank 0 holds: %s\n",
           fp4_bytes_in_words((double)agenda->item_count * sizeof(fp4_row)).text);
    printf("output size: %s\n", fp4_bytes_in_words(saved).text);
    printf(
        "peak memory: about %s on a rank's device, and up to %d times that where there is room\n",
        fp4_bytes_in_words(memory).text, FP4_LAYERS_IN_FLIGHT);
}

fp4_exit fp4_command_check(const fp4_arguments *arguments)
{
    fp4_agenda agenda;
    fp4_error err;
    const bool sound = fp4_agenda_make(&agenda, &arguments->job);
    fp4_complaints_print(&agenda.job.complaints);
    fp4_exit status = sound ? FP4_EXIT_DONE : FP4_EXIT_USAGE;
    if (agenda.job.output && fp4_conclude(fp4_result_file_check(&agenda, &err), &err))
        status = FP4_EXIT_USAGE;
    if (!status) print_sizes(&agenda);
    fp4_agenda_free(&agenda);
    return status;
}
