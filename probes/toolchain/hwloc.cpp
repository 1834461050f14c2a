#include <hwloc.h>

unsigned version() { return hwloc_get_api_version(); }
