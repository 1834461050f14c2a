#include <numa.h>
#include <numaif.h>

int available() { return numa_available(); }
