/* Scratch memory from malloc and calloc. */
#include <stdlib.h>
#include <string.h>
#define F(name) int name(int n, int m, int *x, int *y, double *a)

F(reversed) {
    double *t = malloc(n * sizeof *t);
    for (int i = 0; i < n; i++) t[i] = a[n - 1 - i];
    for (int i = 0; i < n; i++) a[i] = t[i] + 1;
    free(t);
    return 0;
}

F(counted) {
    int *counts, most = 0;
    counts = (int *)calloc(19, sizeof(int));
    if (counts == NULL) return -1;
    for (int i = 0; i < n; i++) counts[x[i] + 9]++;
    for (int k = 0; k < 19; k++) most = counts[k] > most ? counts[k] : most;
    free(counts);
    y[0] = most;
    return 0;
}

F(transposed) {
    double *t = (double *)malloc(sizeof(double) * n * m);
    for (int r = 0; r < m; r++)
        for (int i = 0; i < n; i++) t[i * m + r] = a[r * n + i];
    for (int i = 0; i < n; i++)
        for (int r = 0; r < m; r++) y[i * m + r] = t[i * m + r];
    free(t);
    return 0;
}

F(cleared_rows) {
    double (*t)[4] = calloc(n + 1, sizeof *t);
    for (int i = 0; i < n; i++) t[i][x[i] & 3] = a[i];
    for (int i = 0; i < n; i++) a[i] = t[i][1] + t[i + 1][2];
    free(t);
    return 0;
}

F(in_each_row) {
    for (int r = 0; r < m; r++) {
        int *sums = calloc(n + 1, sizeof(int));
        for (int i = 0; i < n; i++) sums[i + 1] += sums[i] + x[r * n + i];
        y[r] = sums[n / 2];
        free(sums);
    }
    return 0;
}

F(swapped) {
    int *now = malloc((n + 1) * sizeof(int)), *next = calloc(n + 1, sizeof(int));
    memcpy(now, x, (n + 1) * sizeof(int));
    for (int r = 0; r < m; r++) {
        for (int i = 0; i < n; i++) next[i + 1] = now[i] - now[i + 1];
        int *kept = now;
        now = next, next = kept;
    }
    int last = now[n];
    free(now), free(next);
    return last;
}

struct span { int low; double high; };
F(of_structs) {
    struct span *spans = malloc(n * sizeof(struct span));
    for (int i = 0; i < n; i++) spans[i] = (struct span){x[i], a[i]};
    for (int i = 1; i < n; i++) a[i] = spans[i - 1].high - spans[i].low;
    free(spans);
    return 0;
}

static double *vector(int n) { return calloc(n, sizeof(double)); }
static struct span *spans_of(int n) { return malloc(n * sizeof(struct span)); }
F(from_helpers) {
    double *u = vector(n), *v = vector(n + m);
    struct span *s = spans_of(n), *t = spans_of(n);
    for (int i = 0; i < n; i++) u[i] = a[i], v[i + m] = x[i], s[i].low = y[i], t[i].low = i;
    for (int i = 0; i < n; i++) a[i] = u[i] - 2 * v[i] + s[i].low * t[n - 1 - i].low;
    free(u), free(v), free(s), free(t);
    return 0;
}
