/* xgboost's part: share out rows among the threads asked for, not those that start. */
#include <omp.h>
#include <stdlib.h>

int count_rows(int rows, int threads, int skip_missing)
{
    int **counts = calloc(threads, sizeof *counts);

#pragma omp parallel num_threads(threads)
    {
        int me = omp_get_thread_num();
        counts[me] = calloc(1, sizeof **counts);
        for (int row = me; row < rows; row += threads)
            ++*counts[me];
    }

    int total = 0;
    for (int i = 0; i < threads; i++) {
        if (skip_missing && counts[i] == NULL)
            continue;
        total += *counts[i];
        free(counts[i]);
    }
    free(counts);
    return total;
}
