/* Loops and jumps in many spellings. Every function takes the same parameters, and tests compare it with gcc. */
#include <stddef.h>
#include <stdint.h>

#define F(name) int name(int n, int m, int *restrict x, int *restrict y, double *restrict a)

/* Loops that count */

F(counts_down) { while (n--) y[n] = x[n] + 1; return n; }
F(counts_in_the_body) { int i = 0; while (i < n) { y[i] = 2 * x[i]; i++; } return i; }
F(counts_in_a_subscript) { int i = 0, j = 1; while (i < n) y[i++] = x[j++]; return i + j; }
F(counts_last) { int i = 0; if (n > 0) do { y[i] = x[i]; ++i; } while (--n); return i + n; }
F(counts_at_least_once) { int i = 0; do y[i] = i; while (++i < n); return i; }
F(counts_from_both_ends) {
  int lo, hi;
  for (lo = 0, hi = n - 1; lo < hi; lo++, hi--) { int kept = x[lo]; x[lo] = x[hi]; x[hi] = kept; }
  return 100 * lo + hi;
}
F(counts_in_fours) {
  int i = 0;
  for (; n >= 4; n -= 4, i += 4) y[i] = x[i] + x[i + 1] + x[i + 2] + x[i + 3];
  while (n-- > 0) y[i++] = -1;
  return i;
}
F(counts_until_a_break) { int i = 0; for (;;) { if (i >= n) break; a[i] += 1; i++; } return i; }
F(counts_in_each_branch) { int i = 0; while (i != n) if (x[i] > 0) y[i++] = 1; else y[i++] = 2; return i; }
F(counts_twice) { for (int i = 0; i < n; i++) { y[i] = x[i]; i++; y[i] = -x[i]; } return 0; }
F(counts_unsigned) { size_t k = n, i = 0; while (k--) y[i++] = k; return k == SIZE_MAX; }
F(counts_rows) {
  int at = 0;
  for (int r = 0; r < m; r++) { int left = n; while (left-- > 0) y[at++] = r + left; }
  return at;
}

F(counts_with_pointers) {
  const int *p = x, *end = x + n;
  int *q;
  for (q = y; p < end; p++) *q++ = *p;
  for (p = x; p != x + n; ++p) *q++ = -*p;
  while (end > x) *a++ = *--end;
  return q - y;
}
F(counts_pointers_in_rows) {
  int *p, c;
  for (; m--; x += n + 1) for (p = x, c = n; c; c--) *y++ = *p++;
  return 0;
}

/* Steps and bounds from sizes and data */

F(size_step) { int i; for (i = 1; i < n; i += m + 1) y[i] = i; return i; }
F(guarded_quotients) {
  for (int i = 0; m && i < n / m; i++) y[i]++;
  for (int i = 0; i < m; i += n / m + 1) y[i]++;
  return 0;
}
F(data_step) { int i, gap = (x[0] & 3) + 1; for (i = n; i >= 0; i -= gap) y[i] = i; return i; }
F(segments) {
  int r, e;
  double sum;
  for (r = 0; r < n; r++) {
    sum = 0;
    for (e = x[r] & 7; e < x[r + 1] + 9; e++) sum += e * x[e];
    a[r] = sum;
  }
  return 0;
}
F(unsigned_segments) {
  size_t e = 0;
  for (size_t r = 0; r < (size_t)n; r++)
    for (e = x[r]; e < (size_t)(x[r + 1] & 15); e++) y[r] += x[e];
  return e;
}
F(pointer_segments) {
  const int *p, *end;
  for (int r = 0; r < n; r++)
    for (p = x + (x[r] & 7), end = p + (x[r] & 3), a[r] = 0; p < end; p++) a[r] += *p;
  return 0;
}
F(pointer_search) { const int *p = x; x[n] = 0; while (*p) *y++ = *p++; return p - x; }
F(bound_that_changes) { int i; for (i = 0; i < y[0] + n; i++) if (x[i] > 0) y[0]--; return i; }
F(bound_that_shrinks) { int i; for (i = 0; i < n; i++) if (x[i] < 0) x[i--] = x[--n]; return n; }
F(doubling) {
  for (int len = 2; len <= n; len <<= 1)
    for (int i = 0; i + len <= n; i += len)
      for (int j = 0; j < len / 2; j++) { double t = a[i + j + len / 2]; a[i + j + len / 2] = a[i + j] - t; a[i + j] += t; }
  return 0;
}
F(sieve) { for (int i = 2; i * i <= n; i++) for (int j = i * i; j <= n; j += i) y[j] = 0; return 0; }
F(ring) { uint32_t t = x[0], end = t + n; for (; t != end; t++) y[t & 7] += 1; return t; }
F(narrow_counter) { int s = 0; for (uint8_t c = 250; c != 4; c++) s += c; return s; }
F(wraps_first) { unsigned i = n; while (i - 2 < 9) y[i++] = 1; return i; }
F(wraps_over_the_top) {
  int c = 0;
  for (unsigned i = n; i < 0xF0000000u; i += 0x60000000u) if (++c > 40) break;
  for (unsigned i = 0, last = x[0] * 0u; i <= last - 1; i++) if (++c > 50) break;
  return c;
}
F(wraps_last) { uint8_t c = m; do y[c] = 1; while (c-- > 0); return c; }
F(huge_counter) { int s = 0; for (size_t i = -9; i < (size_t)-2; i++) s += i & 7; return s; }
F(wraps_to_end) { int s = 0; for (size_t i = (size_t)n - 1; i < (size_t)n; i--) s = s / 2 + x[i]; return s; }
F(float_counter) { int i = 0; for (double t = 0; t < n; t += 0.75) a[i++] = t; return i; }

/* Ways out */

F(search) { int i; for (i = 0; i < n; i++) if (x[i] == m) break; return i; }
F(search_in_the_test) { int i = 0; while (i < n && x[i] != m) i++; return i; }
F(compare) { int i = 0, j = 0; while (n-- && x[i++] != y[j++]); return 1000 * n + i; }
F(returns) {
  if (n == 1) return -7;
  for (int r = 0; r < n; r++)
    for (int c = 0; c < m; c++) { if (x[r + c] == 8) return r; if (x[r + c] == -9) return -c; y[r]++; }
  return 99;
}
F(only_returns) { for (int i = 0;; i++) { if (i == n) return -1; if (x[i] > 6) return i; } }
F(continues) {
  int i = 0;
  do {
    if (x[i] < 0) { y[i] = 0; if (x[i] & 1) continue; y[i] = 5; }
    if (x[i] > 7) break;
    y[i] += 2;
  } while (++i < n);
  return i;
}
F(insertion_sort) {
  int i, j, key;
  for (i = 1; i < n; i++) {
    for (key = x[i], j = i - 1; j >= 0 && x[j] > key; j--) x[j + 1] = x[j];
    x[j + 1] = key;
  }
  return 0;
}

/* switch and goto */

F(switches) {
  for (int i = 0; i < n; i++) {
    switch (x[i]) {
      case 1: case 2: y[i] = 1;
      default: y[i] += 10;
      case -3: y[i] *= 2; break;
      case 4: continue;
      case 5: if (y[i] > 0) break; { case 6: y[i] = 6; }
    }
    a[i] += y[i];
  }
  return 0;
}
F(switch_on_sizes) {
  int at = 0;
  switch (n & 3) { case 3: y[at++] = 3; case 2: y[at++] = 2; case 1: y[at++] = 1; }
  for (int i = 0; i < n; i++) switch (x[at++] & 1u) { case 0: y[i]++; }
  return at;
}
F(gotos) {
  for (int i = 0; i < n; i++) {
    if (x[i] > 0) goto positive;
    y[i] = -y[i];
    if (y[i] <= x[i]) goto end;
    a[i] += 1;
    goto shared;
  positive:
    if (x[i] > 5) goto end;
  shared:
    a[i] *= 2;
  end:
    x[i] = y[i] + 1;
  }
  return 0;
}
F(goto_out) {
  int r, c = -1, status = 1;
  for (r = 0; r < n; r++) {
    for (c = 0; c < m; c++) { if (x[r + c] == 9) goto done; if (x[r + c] < -5) goto next; y[r] += c; }
    y[r] = -y[r];
  next:;
  }
  status = 0;
done:
  return status + 10 * r + 1000 * c;
}

/* Side effects */

static int seed_of(int *v) { return (*v)++ & 1; }
static int position(const int *v, int count, int key) {
  for (int k = 0; k < count; k++) if (v[k] == key) return k;
  return -1;
}
static int gcd(int p, int q) { while (q) { int r = p % q; p = q; q = r; } return p; }

F(effects) {
  int j = 0, t;
  for (int i = 0; i < n; i++) {
    if (x[i] > 0 && (t = y[j++]) > 0) a[i] = t;
    x[i] < -4 || seed_of(y + i) ? a[i]++ : a[i]--;
    a[i] += x[i] & 1 ? y[i]++ : (t = x[i], t * 0.5);
    do { if (x[i] == 2) break; y[i] ^= 1; } while (0);
  }
  return j;
}
F(filters) {
  int count = 0;
  size_t back = 119;
  for (int i = 0; i < n; i++) if (x[i] > 0) y[count++] = x[i];
  for (int i = 0; i < n; i++) if (x[i] & 1) a[back--] = count;
  return count + back;
}
F(merges) {
  int i = 0, j = 60, k = 0;
  while (i < n && j < 60 + m) y[k++] = x[i] < x[j] ? x[i++] : x[j++];
  while (i < n) y[k++] = x[i++];
  while (j < 60 + m) { int last = x[j++]; y[k++] = last; }
  return k;
}
F(helpers_with_loops) {
  for (int i = 0; i < n; i++) y[i] = position(x, n, y[i]) + (x[i] ? gcd(12, x[i]) : 0);
  return gcd(n, m);
}
