#include "io/file.h"

#include <stdio.h>
#include <string.h>

#include "quant/alloc.h"

#define SAVE_AGAIN "; load it in Python, and save its tensors with safetensors or h5py"

static const struct {
    const char *start, *explanation;
} kinds[] = {
    {"version https://git-lfs", "it is a Git LFS pointer; run `git lfs pull`"},
    {"CDF", "it is classic netCDF; convert it with `nccopy -k nc4`"},
    {"MATLAB 5", "it is a MAT-file from before version 7.3; save it with -v7.3"},
    {"\016\003\023\001", "it is HDF4; convert it with `h4toh5`"},
    {"PK\003\004", "it is a zip archive; unzip a .keras file, and save the tensors of a .pt or "
                   ".npz file with safetensors or h5py"},
    {"\037\213", "it is compressed with gzip; unpack it"},
    {"\223NUMPY", "it is a NumPy array" SAVE_AGAIN},
    {"\200\002", "it is a Python pickle" SAVE_AGAIN},
    {"\200\004", "it is a Python pickle" SAVE_AGAIN},
    {"GGUF", "it is GGUF; use the model's safetensors checkpoint"},
    {"<!DOCTYPE", "it is a web page; download the file that the page links to"},
    {"<!doctype", "it is a web page; download the file that the page links to"},
    {"{", "it is JSON; for a checkpoint's index, name its folder"},
};

const char *fp4_explain_foreign(const char *path)
{
    char start[32] = "";
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    const size_t length = fread(start, 1, sizeof start - 1, file);
    fclose(file);
    if (length == 0) return "it is empty; write or copy it again";
    for (int i = 0; i < FP4_COUNT(kinds); i++)
        if (strncmp(start, kinds[i].start, strlen(kinds[i].start)) == 0)
            return kinds[i].explanation;
    return NULL;
}
