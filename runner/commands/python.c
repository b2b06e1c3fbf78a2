/* Hands the commands that need PyTorch to the Python package. */
#include <errno.h>
#include <unistd.h>

#include "kernels/modules.h"
#include "runner/commands/command.h"

/* With -c, Python would look in the current folder first, where a clone of fp4run may lie. */
static const char START[] =
    "import sys\n"
    "sys.path = [folder for folder in sys.path if folder]\n"
    "try:\n"
    "    from fp4run.__main__ import main\n"
    "except ImportError:\n"
    "    print(f'fp4run: {sys.argv[1]}: {sys.executable} lacks the package fp4run; run '\n"
    "          '`pip install \".[study]\"` in its source, or name another Python in "
    "FP4RUN_PYTHON',\n"
    "          file=sys.stderr)\n"
    "    sys.exit(2)\n"
    "main()\n";

/* The package is to call this very program and, in a build folder, the library beside it. */
static void set_environment(void)
{
    char *program = realpath("/proc/self/exe", NULL);
    const fp4_module_path library = fp4_companion_path("libfp4run.so");
    if (program) setenv("FP4RUN_PROGRAM", program, true);
    if (access(library.text, F_OK) == 0) setenv("FP4RUN_LIBRARY", library.text, false);
    unsetenv("OPENBLAS_NUM_THREADS"); /* which main() has set, and PyTorch may heed */
    free(program);
}

fp4_exit fp4_command_python(const fp4_command_line *arguments)
{
    const char *named = getenv("FP4RUN_PYTHON"), *python = named && *named ? named : "python3";
    const char **words = fp4_calloc(arguments->words.count + 4, sizeof *words);
    words[0] = python, words[1] = "-c", words[2] = START;
    memcpy(words + 3, arguments->words.items, arguments->words.count * sizeof *words);
    set_environment();
    execvp(python, (char *const *)words);
    fp4_say("%s: cannot run %s: %s; install Python, or name it in FP4RUN_PYTHON", words[3], python,
            strerror(errno));
    free(words);
    return FP4_EXIT_USAGE;
}
