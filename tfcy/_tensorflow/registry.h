#pragma once

#include <dlfcn.h>
#include <stddef.h>
#ifdef __GLIBC__
#include <link.h>
#endif

/* Return the path under which a library was first opened, or NULL if that is not known. */
static const char *tfcy_opened_as(void *library) {
#ifdef __GLIBC__
    struct link_map *map;
    return dlinfo(library, RTLD_DI_LINKMAP, &map) ? NULL : map->l_name;
#else
    (void)library;
    return NULL;
#endif
}
