/* C of many kinds. Tests run each function through polyopt and through gcc. */
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define AT(a, i, j) a[(i) * n + (j)]
#define MINUS_ONE -1
#define SINGLE(x) x##f
#define WIDTH 20

typedef double real;
typedef real row[WIDTH];
enum { FIRST = 2, SECOND, STEP };
static const int radius = 1;
static const double weights[3] = {0.25, 0.5, 0.25};

static inline double square(double x) { return x * x; }

static int clamp(int x, int low, int high) {
  if (x < low) return low;
  int capped = x;
  if (x > high) capped = high;
  return capped;
}

static void axpy(int count, double factor, const double *x, double *y) {
  if (count < 2) return;
  for (int k = 0; k < count; k++) y[k] += factor * x[k];
}

void product(int n, double A[n][n], double B[n][n], double C[n][n]) {
  int i, j, k;
#pragma scop
  for (i = 0; i < n; i++)
    for (j = 0; j < n; j++) {
      C[i][j] = 0;
      for (k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j];
    }
#pragma endscop
}

void steps(int n, int *x) {
  for (int i = n - 1; i >= 0; i -= 3) x[i] += i;
  for (int i = FIRST; n > i; i = i + STEP) x[i] *= SECOND;
  for (int i = n; i > 0; --i) x[i - 1] -= x[n - i];
  for (int i = 0; i != n; i++) x[i] ^= 5;
  for (int i = 0; 2 * i + 1 <= n - 1 && i < 4; i++) x[2 * i + 1]++;
  for (int i = -n; i < n / -2; i++) x[-i - 1] += i / 3 + i % 3;
}

void conversions(int n, const signed char *s, const unsigned char *u, int *x, float *f) {
  for (int i = 0; i < n; i++) {
    unsigned char wrapped = u[i] + 200;
    short narrow = x[i] * 1000;
    x[i] = s[i] * u[i] + wrapped + narrow / 7 + (x[i] < 1u) + (s[i] >> 1) + (u[i] << 3) + ~s[i] + !u[i];
    x[i] += 2.7;
    x[i] -= 'a' - MINUS_ONE-MINUS_ONE + 010 + 0x1F + sizeof(short) + (-1 < 0u) + (bool)f[i];
    f[i] = f[i] / 3 + SINGLE(1.) + .5e-1f * i + (float)(1 / 3.0) + (int)f[i] % 4 + (-7) % 3 + 10LL;
  }
}

void unsigned_counters(size_t n, unsigned m, uint32_t *x) {
  for (size_t i = 0; i < n; i++) x[i] += i * 2654435761u >> 7;
  for (unsigned i = 1; i < m; i++) x[i] += x[i - 1];
  for (size_t i = n; i > 0; i--)
    if (i - 3 < 2) x[i - 1] = UINT_MAX;
  for (size_t i = n; i-- > 0;) x[i] += x[i + 1];
  unsigned k;
  for (k = m; k-- > 2;) x[k] ^= k;
  x[0] += k / 2;
  for (int i = 0; i < n; i++) x[(unsigned char)(i * 64) / 64 % (i + 1)] += i - 5u;
}

void narrowed(long n, int flag, int *x) {
  int last = n - 1, pick = flag;
  if (flag > 2) pick = 7;
  for (long i = 0; i < n; i++) x[last - (int)i] += x[(i >> 1) << 1] * pick;
}

void seeded(int n, uint64_t seed, uint64_t *x) {
  for (int i = 0; i < n; i++) {
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    x[i] = seed >> 33;
  }
}

void library(int n, const double *a, double *b, float *f) {
  for (int i = 0; i < n; i++) {
    b[i] = sqrt(fabs(a[i])) + fmax(a[i], b[i]) + floor(a[i]) * M_PI + fmod(a[i], 0.3) + abs(i - 4);
    f[i] = sqrtf(fabsf(f[i])) + sqrt(f[i] * f[i]) + fminf(f[i], FLT_MAX) + lround(a[i]) + !!isnan(a[i]);
  }
}

void choices(int n, double *a, double *b, int *x) {
  for (int i = 0; i < n; i++) {
    if (i % 2 == 0 && a[i] > 0)
      b[i] = a[i] = MAX(a[i], b[i]);
    else if (i > 2 || x[i])
      a[i] = i > 0 && a[i - 1] < 0 ? a[i - 1] : MIN(b[i], 0.5);
    if (x[i] < 0) continue;
    if (a[i] < b[i]) b[i] = a[i]; else b[i] = b[i];
    x[i] = x[i] ? 100 / x[i] : INT_MIN;
  }
}

void tiled_by_hand(int n, double *a) {
  for (int ii = 0; ii < n; ii += 4) {
    const int end = MIN(ii + 4, n);
    int start;
    if (ii > 0) start = ii - 1; else start = 0;
    for (int i = start; i < end; i++) a[i] += i;
  }
}

void flat_stencil(int n, const double *a, double *b) {
  for (int i = 1; i < n - 1; i++)
    for (int j = 1; j < n - 1; j++) {
      int at = i * n + j;
      b[at] = a[at - n] + a[at + n] + AT(a, i, j + 1) + a[i * n + n - 1 - j] + a[(n - 1) * n + j];
    }
}

void flat_cube(int n, double *a) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < 2; j++)
      for (int k = 0; k < n + 1; k++) a[(i * 2 + j) * (n + 1) + k] += i - j * k;
}

void overlapping_rows(int n, int width, double *a) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < width; j++) a[i * n + j] = a[i * n + j] * 2 + i;
}

void pointers(int n, double *a, double (*b)[n], double *total) {
  *total = 0;
  for (int i = 0; i < n; i++) {
    const double *line = a + i * n;
    double *out = b[i];
    for (int j = 0; j < n; j++) *(out + j) += line[j];
    *total += (&a[i * n])[i];
  }
}

void helpers(int n, real *a, row *b) {
  for (int i = 0; i < n; i++) {
    for (int k = -radius; k <= radius; k++) b[i][0] += weights[k + radius] * square(a[clamp(i + k, 0, n - 1)]);
    axpy(n, b[i][0], a, b[i] + 1);
  }
}

void local_arrays(int n, double *a) {
  double reversed[n + 1];
#pragma scop
  int table[2][3] = {{1, 2}, {3}};
  for (int i = 0; i < n; i++) reversed[n - i] = a[i];
  for (int i = 0; i < n; i++) a[i] = reversed[i + 1] * table[i % 2][i % 3];
#pragma endscop
}

int compact(int n, const int *x, int *restrict y) {
  int count = 0;
  for (int i = 0; i < n; i++)
    if (x[i] > 0) y[count++] = x[i];
  return count;
}

double live_sum(int n, const double *a) {
  double sum = 1;
  int half = n / 2, i;
#pragma scop
  for (i = 0; i < half; i++) sum += a[i];
#pragma endscop
  return sum + i;
}

double declared_inside(int n, double *a) {
#pragma scop
  for (int i = 0; i < n; i++) a[i] += 1;
  double best = -DBL_MAX, unused = 0;
  for (int i = 0; i < n; i++) best = MAX(a[i], best);
#pragma endscop
  return best;
}

void counter_after_loop(int n, int *x) {
  int i, j = -1;
  for (i = 0; i < n; i += 2)
    for (j = i; j < 5; j++) x[i] += j;
  x[0] = 100 * i + j;
}

void two_regions(int n, double *a, double *b) {
#pragma scop
  for (int i = 0; i < n; i++) a[i] *= 2;
#pragma endscop
#pragma scop
  scale: for (int i = 0; i < n; i++) b[i] += a[i];
#pragma endscop
}

void awkward_names(int floor, double *free, double *größe, int int64_t_) {
  for (int mod = 0; mod < floor; mod++)
    for (int lambda = 0; lambda < int64_t_; lambda++) free[mod] += größe[lambda];
}

/* Nothing outside the loop nests has to be understood. */
__attribute__((unused)) static void report(FILE *file, const double *a) {
  __asm__ volatile("" ::: "memory");
  fprintf(file, "%g {\n", ({ __typeof__(*a) first = a[0]; first; }));
}
