#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "io/nearest.h"
#include "io/temporary.h"
#include "runner/commands/command.h"

static const fp4_command commands[] = {
    {"quantize", "MODEL TEXT NEW", 3, 3, "tokens context offload format spare launcher",
     "Calibrate a model on a text, and write it as an FP4 checkpoint", fp4_command_python},
    {"evaluate", "MODEL TEXT CANDIDATE...", 3, INT_MAX,
     "tokens context offload rank json-candidates",
     "Hold checkpoints, or RESULT.h5:RECIPE, against the model, by KL", fp4_command_python},
    {"capture", "MODEL TEXT NAME", 3, 3, "tokens context offload",
     "Record the inputs of a model's layers, and write the job NAME.cfg", fp4_command_python},
    {"init", "CHECKPOINT_FOLDER", 1, 1, "job activations",
     "Write a job for a checkpoint's attention and feed-forward blocks", fp4_command_init},
    {"run", "JOB", 1, 1,
     "output backend kernel tuning fresh only set shard redo-damaged device-memory "
     "hang-timeout allow-shared-gpu",
     "Run a job, or what is left of it, and print its table", fp4_command_run},
    {"check", "JOB", 1, 1, "output only set shard export exported-recipe separate",
     "List every error in a job and its inputs, then its sizes", fp4_command_check},
    {"tune", "JOB", 1, 1, "tuned backend only set",
     "Time the kernels and tilings that fit a job, for `run --tuning`", fp4_command_tune},
    {"report", "OUT", 1, 1, "json csv html worst sort only recipe by-expert status verify",
     "Show a result file, also while its job runs", fp4_command_report},
    {"merge", "OUT SHARD...", 1, INT_MAX, "merged", "Make one result of those that --shard wrote",
     fp4_command_merge},
    {"compare", "STORED NEW", 2, 2, "tolerance time-tolerance json",
     "Hold a result against an earlier one, for values and for time", fp4_command_compare},
    {"synth", "OUT.h5 NAME=SHAPE...", 2, INT_MAX, "seed",
     "Write Gaussian bf16 tensors, as in x=256x1024, to a new file", fp4_command_synth},
    {"export", "RESULT CHECKPOINT NEW", 3, 3, "exported-recipe min-sqnr separate",
     "Write a result's weights as a checkpoint that servers load", fp4_command_export},
    {"devices", "", 0, 0, "backend", "Show which device and kernels each rank gets",
     fp4_command_devices},
    {"selftest", "", 0, 0, "backend", "Hold every kernel against the reference on this machine",
     fp4_command_selftest},
};

static void print_help(FILE *out)
{
    fputs(
        "fp4run quantizes layers to MXFP4 or NVFP4, runs them, and records errors and timings.\n\n"
        "usage: fp4run COMMAND [FLAG...] [ARGUMENT...]\n\n",
        out);
    for (const fp4_command *command = commands; command < commands + FP4_COUNT(commands); command++)
        fprintf(out, "  %-8s %-23s %s\n", command->name, command->operands, command->summary);
    fputs("\n`fp4run COMMAND --help` lists a command's flags, and `fp4run --version` gives the "
          "version.\n\n"
          "Exit status: 0 all done; 1 some item or rule failed; 2 bad usage, job or input, and\n"
          "nothing was written; 3 the disk or a device failed; 75 work is left.\n",
          out);
}

static fp4_exit execute(const fp4_command *command, int argc, char **argv)
{
    fp4_command_line arguments;
    fp4_error err;
    fp4_exit status = FP4_EXIT_DONE;
    if (fp4_parse_command_line(command, argc, argv, &arguments, &err)) {
        fp4_say("%s: %s; see `fp4run %s --help`", command->name, err.text, command->name);
        status = FP4_EXIT_USAGE;
    } else if (arguments.help) {
        fp4_print_command_help(command);
    } else {
        status = command->run(&arguments);
    }
    fp4_command_line_free(&arguments);
    return status;
}

static fp4_exit dispatch(int argc, char **argv)
{
    fp4_nearest nearest = {.wanted = argv[0]};
    for (const fp4_command *command = commands; command < commands + FP4_COUNT(commands);
         command++) {
        if (strcmp(argv[0], command->name) == 0) return execute(command, argc, argv);
        fp4_nearest_offer(&nearest, command->name);
    }
    if (strcmp(argv[0], "--version") == 0) {
        puts("fp4run " FP4_VERSION);
    } else if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0 ||
               strcmp(argv[0], "help") == 0) {
        print_help(stdout);
    } else {
        fp4_say("unknown command \"%s\"; the nearest is `%s`, and `fp4run --help` lists them all",
                argv[0], nearest.best);
        return FP4_EXIT_USAGE;
    }
    return FP4_EXIT_DONE;
}

/* Any thread may get here, and only the main thread may call MPI, so this exits without telling
 * MPI. The launcher then ends the other ranks. */
__attribute__((noreturn)) static void die(const char *message)
{
    static atomic_flag dying = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&dying)) pause();
    (void)!write(STDERR_FILENO, message, strlen(message));
    fp4_temporary_remove_all();
    _exit(FP4_EXIT_FAULT);
}

static void die_of_no_memory(void)
{
    die("fp4run: out of host memory; ask for more, raise `ulimit -v`, or split the job\n");
}

static bool main_has_returned;

/* OpenMP exits with 1 when it cannot start a thread, which would pass for a failed item. */
static void catch_library_exit(void)
{
    if (!main_has_returned)
        die("fp4run: a library ended the process; if memory or threads ran out, raise `ulimit -v` "
            "and `ulimit -u`, or lower OMP_NUM_THREADS\n");
}

/* When malloc() fails, libconfig and HDF5 may crash or call a sound file damaged, and OpenBLAS
 * tries again for ever. So the program's own malloc(), which every library calls, never fails.
 * Tensors come from posix_memalign(), and a layer still runs in pieces if that fails. A sanitizer
 * needs its own allocator. */
#ifndef __SANITIZE_ADDRESS__
#define EXPORTED __attribute__((visibility("default")))

/* A request for more than this comes from a size in a damaged file, which HDF5 then reports. */
static const double ABSURD_BYTES = 0x1p34;

static void *checked(void *memory, double bytes)
{
    if (!memory && bytes > 0 && bytes < ABSURD_BYTES) die_of_no_memory();
    return memory;
}

EXPORTED void *malloc(size_t size)
{
    static void *(*next)(size_t);
    if (!next) *(void **)&next = dlsym(RTLD_NEXT, "malloc");
    return checked(next(size), (double)size);
}

/* Before glibc 2.34, dlsym() itself calls calloc(), and does without if that fails. */
EXPORTED void *calloc(size_t nmemb, size_t size)
{
    static void *(*next)(size_t, size_t);
    static volatile bool asking;
    if (!next && !asking) {
        asking = true;
        *(void **)&next = dlsym(RTLD_NEXT, "calloc");
    }
    return next ? checked(next(nmemb, size), (double)nmemb * (double)size) : NULL;
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    static void *(*next)(void *, size_t);
    if (!next) *(void **)&next = dlsym(RTLD_NEXT, "realloc");
    return checked(next(ptr, size), (double)size);
}
#endif

/* Raises the limit on open files, which is often 1024, because every input file, checkpoint shard
 * and source of a virtual dataset stays open. */
static void allow_many_files(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

int main(int argc, char **argv)
{
    fp4_on_no_memory(die_of_no_memory);
    allow_many_files();
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file size is an error that we can explain */
    /* The cpu back end has its own threads. Those of OpenBLAS would each take 128 MiB, and idle. */
    setenv("OPENBLAS_NUM_THREADS", "1", true);
    atexit(catch_library_exit);
    if (argc < 2) print_help(stderr);
    const fp4_exit status = argc < 2 ? FP4_EXIT_USAGE : dispatch(argc - 1, argv + 1);
    main_has_returned = true;
    if (fflush(stdout) == 0 && !ferror(stdout)) return status;
    fp4_say("cannot write standard output: %s", strerror(errno));
    return FP4_EXIT_FAULT;
}
