/* Files that people take for HDF5 or safetensors. */
#ifndef FP4_IO_FOREIGN_H
#define FP4_IO_FOREIGN_H

/* What the file is, by its first bytes, and the way out; or NULL. */
const char *fp4_explain_foreign(const char *path);

#endif
