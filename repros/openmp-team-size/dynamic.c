/* OpenCV's part: loading it changes a setting of the OpenMP runtime that others share. */
#include <omp.h>

__attribute__((constructor)) static void allow_smaller_teams(void) { omp_set_dynamic(1); }
