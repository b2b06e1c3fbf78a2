/* A client of a network file system remembers names, missing names and attributes, by default for
 * up to a minute (nfs(5)). These calls see what another host has done within that time. */
#ifndef FP4_IO_UNCACHED_H
#define FP4_IO_UNCACHED_H

#include <stdbool.h>
#include <sys/stat.h>

/* Makes this host ask the server again what `path` names. It changes no file. */
void fp4_refresh_name(const char *path);

/* As stat(), with the server's attributes. Returns false, with errno set, on failure. */
bool fp4_stat_uncached(const char *path, struct stat *about);

#endif
