/* The temporary files and folders of this process, so that it can remove them even when it has to
 * end at once, for want of memory. */
#ifndef FP4_IO_TEMPORARY_H
#define FP4_IO_TEMPORARY_H

/* Call it before the thing is created. A folder may hold only files. */
void fp4_temporary_add(const char *path);

/* Removes it now, if it is still there. */
void fp4_temporary_remove(const char *path);

/* Removes them all. It allocates nothing, and any thread may call it. */
void fp4_temporary_remove_all(void);

#endif
