/* Runs each program of c_campaign.py as written and as rewritten, on equal data, and prints "NAME verdict" for each. */
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "c_driver.h"

int optimised;
enum { APART, OVERLAPPING, IN_ONE_BLOCK };
static const int cases[][3] = {
    {0, 2, APART},       {3, 0, APART},        {1, 1, APART},         {7, 3, IN_ONE_BLOCK},  {16, 5, APART},
    {37, 3, OVERLAPPING}, {67, 9, APART},      {129, 2, IN_ONE_BLOCK}, {1031, 67, APART},    {70001, 1, APART},
};

static unsigned state;
static int small(void) { return (int)((state = state * 1103515245u + 12345u) >> 16) % 19 - 9; }

#define FILLED(name, array, count, value) \
    if (strstr(program->parameters, " " name " ")) { \
        array = calloc(count, sizeof *array); \
        for (int i = 0; i < (count); i++) value; \
    }

static struct data made(const struct program *program, int n, int m, int layout) {
    struct data D = {.n = n, .m = m, .gap = 1 + n % 3};
    state = n + m;
    FILLED("f", D.f, layout == OVERLAPPING ? n + 3 : n + 2, D.f[i] = small());
    FILLED("e", D.e, n + 2, D.e[i] = small());
    if (layout == OVERLAPPING && D.f && D.e) D.e = D.f + 1;
    FILLED("d", D.d, n + 2, D.d[i] = small());
    FILLED("x", D.x, n + 2, D.x[i] = small());
    FILLED("u", D.u, n + 2, D.u[i] = small() * 0x1234567u);
    FILLED("c", D.c, n + 2, D.c[i] = small());
    FILLED("a", D.a, m * n, D.a[i] = small());
    FILLED("z", D.z, n + 2, (D.z[i] = small(), D.z[i] += small() * I));
    FILLED("h", D.h, n + 2, D.h[i] = small());
    FILLED("bodies", D.bodies, n + 2, (D.bodies[i] = (struct body){small(), small(), small(), small()}));
    FILLED("pairs", D.pairs, n + 2, (D.pairs[i] = (pair){small(), small()}));
    FILLED("column", D.column, n + 2, D.column[i] = (small() + 9 + (m & 1) * i * 7) % (n + 2));
    FILLED("start", D.start, m + 1, D.start[i] = m ? (int)((long)i * i * n / (m * m)) : 0);
    FILLED("image", D.image, 1, (*D.image = (struct picture){n, m, NULL, {3}}));
    FILLED("image", D.image->pixels, m * n, D.image->pixels[i] = small());
    int pitch = layout == OVERLAPPING ? n / 2 : n;
    double *block = layout == APART ? NULL : calloc(m * n, sizeof *block);
    FILLED("rows", D.rows, m, D.rows[i] = block ? block + i * pitch : calloc(n, sizeof *block));
    for (int at = 0; D.rows && at < m * n; at++) D.rows[at / n][at % n] = small();
    return D;
}

/* Small integers add exactly in any order, so only these results are compared when sums may be reordered. */
static int is_large;
static int differ(double ours, double theirs) {
    is_large |= !(fabs(theirs) < 1 << 22);
    return ours != theirs && !(isnan(ours) && isnan(theirs));
}

#define COMPARE(array, count, element) \
    for (int i = 0; A.array && i < (count); i++) \
        if (differ(A.element, B.element) && !*said) \
            sprintf(said, "%s at %d is %.9g for %.9g", #element, i, (double)(A.element), (double)(B.element))

static void compare(struct data A, struct data B, char *said) {
    int n = A.n, m = A.m;
    COMPARE(f, n + 2, f[i]);
    COMPARE(e, n + 2, e[i]);
    COMPARE(d, n + 2, d[i]);
    COMPARE(x, n + 2, x[i]);
    COMPARE(u, n + 2, u[i] >> 16);
    COMPARE(u, n + 2, u[i] % 65536);
    COMPARE(c, n + 2, c[i]);
    COMPARE(a, m * n, a[i]);
    COMPARE(parts, 2 * n + 4, parts[i]);
    COMPARE(h, n + 2, h[i]);
    COMPARE(bodies, n + 2, bodies[i].x);
    COMPARE(bodies, n + 2, bodies[i].y);
    COMPARE(bodies, n + 2, bodies[i].mass);
    COMPARE(bodies, n + 2, bodies[i].id);
    COMPARE(pairs, n + 2, pairs[i].re);
    COMPARE(pairs, n + 2, pairs[i].im);
    COMPARE(image, m * n, image->pixels[i]);
    COMPARE(rows, m * n, rows[i / n][i % n]);
}

static int agrees(const struct program *program) {
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        int n = cases[c][0], m = cases[c][1];
        struct data ours = made(program, n, m, cases[c][2]), theirs = made(program, n, m, cases[c][2]);
        char said[200] = "";
        feclearexcept(FE_ALL_EXCEPT);
        double expected = program->original(&theirs);
        int rounded = fetestexcept(FE_INEXACT), overflowed = fetestexcept(FE_OVERFLOW | FE_INVALID);
        double result = program->rewritten(&ours);
        if (differ(result, expected)) sprintf(said, "it returns %.17g for %.17g", result, expected);
        is_large = 0;
        compare(ours, theirs, said);
        /* C recovers infinite complex products, which polyopt does not. */
        if (*said && (program->strict_fp ? !(overflowed && ours.z) : !rounded && !is_large))
            return !printf("%s with n = %d and m = %d, %s\n", program->name, n, m, said);
    }
    return 1;
}

int main(void) {
    for (const struct program *program = programs; program->name; program++) {
        int status;
        if (!fork()) {
            alarm(60);
            if (agrees(program)) printf("%s %s\n", program->name, optimised ? "optimised" : "unoptimised");
            return 0;
        }
        if (wait(&status) < 0 || status) printf("%s stopped with status %d\n", program->name, status);
        fflush(stdout);
    }
    return 0;
}
