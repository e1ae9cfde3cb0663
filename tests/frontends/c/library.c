/* Complex numbers, halves, and calls of the library. The parameters are those of control_flow.c. */
#include <complex.h>
#include <ctype.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define F(name) int name(int n, int m, int *restrict x, int *restrict y, double *restrict a)
#define likely(c) __builtin_expect(!!(c), 1)

F(complex_arithmetic) {
  double complex sum = 0, turn = CMPLX(m, -2);
  for (int i = 0; i < n; i++) {
    float _Complex z = x[i] + y[i] * I;
    double complex w = (2 - conj(z) * turn) / 4 + ~z * a[i];
    __real__ w += 1;
    __imag__ z = __real__ w;
    sum += x[i] > 0 ? -w : 1;
    a[i] = cimagf(z) + (double)w + (w == z) + !z + creal(z / (2 * I)) + cabs(3 * x[i] + 4 * x[i] * I);
  }
  return creal(sum) - 4 * __imag__ sum;
}
F(real_factors) {
  for (int i = 0; i < n; i++) {
    double complex z = CMPLX(INFINITY, x[i]), v = CMPLX(1, -0.0);
    a[i] = cimag(z * 2) + cimag(z / 2) + copysign(1, cimag(v + x[i])) + copysign(4, cimag(x[i] - ~v));
  }
  return 0;
}
F(complex_functions) {
  for (int i = 0; i < n; i++) {
    double complex z = x[i] * 0.25 + 0.5 * I, w = cexp(z) + csqrt(z) * clog(z) + cpow(z, 1.5) + ctanh(z) + csinf(z);
    y[i] = lround(100 * (creal(w) + carg(w)));
  }
  return 0;
}
F(halves) {
  _Float16 total = 0;
  for (int i = 0; i < n; i++) {
    _Float16 p = x[i] / 7.0, q = y[i] / 3.0f, r = p * q + p / 3;
    r -= -q * q;
    total += r;
    a[i] = r + (double)(_Float16)(p * p) + (p < q) + sizeof r;
  }
  return total * 8;
}
F(bits) {
  for (int i = 0; i < n; i++) {
    uint64_t word = (uint64_t)(x[i] | 16) * 0x9E3779B97F4A7C15u << (y[i] & 31) >> (x[i] & 31) | 1u << 20;
    __builtin_prefetch(x + i + 8);
    if (likely(i > 0)) y[i] = __builtin_popcount(x[i]) + 64 * __builtin_clz(word) + 4096 * __builtin_ctz(word);
    x[i] = __builtin_bswap32(x[i]) + __builtin_ffs(x[i]) + __builtin_parityl(word) + !!isdigit(x[i] + 50);
    a[i] = __builtin_popcountll(word) + 100 * __builtin_clzll(word) + 10000 * __builtin_ctzl(word);
  }
  return 0;
}
#define LARGER(p, q) ({ __typeof__(p) one = (p); __auto_type other = q; one > other ? one : other; })
F(gnu_spellings) {
  int j = 0;
  for (int i = 0; i < LARGER(n, m); i++) {
    y[i] = LARGER(x[i], y[i]) + LARGER(x[j++], 0.5) + (x[i] ?: 40) + ({ int s = 0; while (s < x[i]) s += 2; s; });
    switch (x[i]) { case -3 ... 1 + 1: y[i] *= 2; __attribute__((fallthrough)); case 7: y[i]++; }
    if (sizeof(int) == 3) puts("never");
    a[i] = __imag__ (a[i] * 2.5i + 1e1fi);
  }
  return j;
}
F(clears_then_adds) {
  double carried = 0;
  memset(a, 0, sizeof(double) * n * m);
  for (int k = 0; k < m * n; k++) { y[k] = x[k] + carried; carried = k & 3; }
  for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) a[i * n + j] += y[i * n + j] * i;
  return carried;
}
F(parts_of_rows) {
  int padded[2][n * m + 3], whole[m + 1][n + 1];
  memset(&whole[0][0], 0, (m + 1) * (n + 1) * sizeof(int));
  for (int r = 0; r < 2; r++) {
    memset(padded[r], 0, n * m * sizeof(int));
    memcpy(padded[r], x + r, 3 * sizeof(int));
    for (int k = 0; k < n * m; k++) y[k] += padded[r][k] + whole[m][n];
  }
  return 0;
}
F(memory) {
  int rows[4][3];
  memset(a, 0, n * sizeof(double));
  memset(&rows[0][0], 0xff, sizeof rows);
  memset((void *)(y + 50), x[0], sizeof(int) * (n + 1));
  memcpy(rows[1], x, 3 * sizeof(int));
  for (int r = 0; r < m; r++) memcpy(y + r * n, &x[r], (x[r] & 3) * sizeof(int));
  memmove(x + m, x + 1, n * sizeof(int));
  memmove(y + 100, x, 2 * sizeof(int));
  return rows[1][2] + rows[3][2];
}
