/* Two lines: the value of {i}, and a template. Filling {g} later must give what filling it at once
 * does, whatever braces the value has. */
#include <stdlib.h>
#include <string.h>

#include "runner/job/template.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *value = strndup((const char *)data, size), *text = value;
    strsep(&text, "\n");
    fp4_variables variables = {.count = 2, .names = {"i", "gate", "g"}, .values = {value, "", "7"}};
    fp4_error err;
    char *kept = fp4_template_fill(text ? text : "", &variables, true, &err);
    variables.count++;
    char *whole = fp4_template_fill(text ? text : "", &variables, false, &err);
    REQUIRE(!kept == !whole);
    if (kept) {
        char *seventh = fp4_template_fill_g(kept, 7), *eighth = fp4_template_fill_g(kept, 8);
        REQUIRE(seventh && eighth && strcmp(seventh, whole) == 0);
        REQUIRE(fp4_template_has_g(kept) == (strcmp(seventh, eighth) != 0));
        free(eighth);
        free(seventh);
    }
    free(whole);
    free(kept);
    free(value);
    return 0;
}
