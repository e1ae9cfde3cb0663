/* Pointers that move, structs and tables of rows. memory_calls.py has the arguments of each function. */
#include <complex.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* ---- Pointers */

void gain(size_t n, float *out, const float *in, float g) {
  while (n--) *out++ = g * *in++;
}

double between(const double *p, const double *end) {
  double sum = 0;
  for (; p < end; p += 2) sum += *p;
  return sum;
}

void turn_round(int *first, int *last) {
  while (first < last && first < --last) { int kept = *first; *first++ = *last; *last = kept; }
}

void by_rows(int m, int n, int stride, float *out, const float *in) {
  float *to;
  for (int y = 0; y < m; y++, in += stride) {
    to = out + y * n;
    for (const float *from = in; from != &in[n]; from++) *to++ = *from + y;
  }
}

long read_afterwards(int n, int *x, const int *from) {
  int *p = x;
  for (int i = 0; i < n; i++)
    if (from[i] > 0) *p++ = from[i];
  *p = -1;
  return p - x;
}

void triangle(int n, const double *packed, double *sums) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j <= i; j++) sums[i] += *packed++;
}

static void add_row(int n, double *to, const double *from) { while (n-- > 0) *to++ += *from++; }
static const double *row_of(const double *a, int n, int i) { return a + i * n; }
static void exchange(double *a, double *b) { double kept = *a; *a = *b; *b = kept; }
static void advance(double **p, int *count) { ++*p; *count += 2; }
int through_helpers(int m, int n, double *sum, const double *a) {
  double low = 1, high = 2, *p = sum;
  int count = 0;
  for (int i = 0; i < m; i++) { add_row(n, sum, row_of(a, n, i)); exchange(&low, &high); }
  for (int j = 0; j < n; j++) { sum[j] += low; advance(&p, &count); }
  return count + (int)(p - sum);
}

void untyped(int m, int n, void *target, const void *source) {
  for (int i = 0; i < m; i++) {
    double (*to)[n] = target;
    const short *from = (const short *)((const char *)source + (size_t)i * n * sizeof(short));
    for (int j = 0; j < n; j++) to[i][j] = from[j];
  }
}

void pitched(int m, int n, int pitch, uint32_t *pixels) {
  for (int y = 0; y < m; y++) {
    uint32_t *row = (uint32_t *)((uint8_t *)pixels + y * pitch);
    for (int x = 0; x < n; x++) row[x] ^= 0xff00u + y;
  }
}

void swapped(int steps, int n, double *a, double *b) {
  double *now = a, *next = b;
  for (int t = 0; t < steps; t++) {
    for (int i = 1; i < n - 1; i++) next[i] = now[i - 1] - now[i] + now[i + 1];
    double *kept = now; now = next; next = kept;
  }
  if (now != a)
    for (int i = 0; i < n; i++) a[i] = now[i];
}

void either(int n, const int *flag, float *restrict a, float *restrict b) {
  const float *before = NULL;
  for (int i = 0; i < n; i++) {
    float *p = flag[i] > 0 ? a : b;
    p[i] += before ? *before : 7;
    before = &p[i];
  }
}

void rows_of_arrays(int m, int n, int a[m][n]) {
  int *row, *p;
  for (int i = 0; i < m; i++) {
    row = a[m - 1 - i];
    for (p = row + n; p > row;) *--p += i + (int)(sizeof a[0] / sizeof *p);
  }
}

/* ---- Structs */

struct body { double x, y, vx, vy; };
void drift(int n, struct body *b, double dt) {
  for (int i = 0; i < n; i++) { b[i].x += dt * b[i].vx; b[i].y += dt * b[i].vy; }
}

typedef struct { double re, im; } pair;
void added(int n, pair *to, const pair *from, double k) {
  for (int i = 0; i < n; i++) { to[i].re += k * from[i].re; to[i].im += k * from[i].im; }
}

struct colour { float alpha, r, g, b; };
void tinted(int n, struct colour *c, const struct colour *by) {
  for (int i = 0; i < n; i++) { c[i].r += c[i].g * by[i].alpha; c[i].g += c[i].b * by[i].r; }
}

struct mass { double at[3], speed[3], weight; };
void kicked(int n, struct mass *m) {
  for (int i = 0; i < n; i++)
    for (int k = 0; k < 3; k++) m[i].at[k] += m[i].weight * m[i].speed[k];
}

struct picture { int width, height; uint8_t *pixels; };
void darken(struct picture *p) {
  for (int y = 0; y < p->height; y++)
    for (int x = 0; x < p->width; x++) p->pixels[y * p->width + x] /= 2;
}

typedef struct { float x, y, z; } vec3;
typedef struct { char tag; vec3 at, speed; double mass; short cell[3]; } particle;
static inline vec3 plus(vec3 a, vec3 b) { return (vec3){a.x + b.x, a.y + b.y, a.z + b.z}; }
static inline vec3 times(vec3 a, float k) { vec3 r; r.x = a.x * k; r.y = a.y * k; r.z = k * a.z; return r; }
static inline float dot(const vec3 *a, const vec3 *b) { return a->x * b->x + a->y * b->y + a->z * b->z; }
double move(int n, particle *p) {
  vec3 total = {.z = 1};
  for (particle *q = p; q < p + n; q++) {
    q->at = plus(q->at, times(q->speed, 2));
    q->speed = (vec3){q->speed.y, q->speed.x, -q->speed.z};
    if (q->tag > 0) q->mass += dot(&q->at, &q->speed);
    for (int k = 0; k < 3; k++) q->cell[k] += k + sizeof *q;
    total = plus(total, q->at);
  }
  return total.x + 2 * total.y + 3 * total.z;
}

void shortened(int n, vec3 *v) {
  for (vec3 *p = v, *end = v + n; p != end; ++p) {
    float length = dot(p, p);
    if (length < 9) continue;
    p->x /= length; p->y /= length; p->z -= p->x;
  }
}

typedef struct { uint8_t r, g, b; } rgb;
void mirror(int m, int n, rgb *out, const rgb *in) {
  for (int y = 0; y < m; y++)
    for (int x = 0; x < n; x++) { out[y * n + x] = in[y * n + n - 1 - x]; out[y * n + x].g /= 2; }
}

void in_two_axes(int m, int n, vec3 grid[m][n], const int *restrict pick) {
  static const vec3 steps[] = {{1, 2, 3}, 4, 5, 6, [3] = {.y = 7}};
  for (int i = 0; i < m; i++)
    for (int j = 0; j < n; j++) grid[i][j].y += steps[pick[j] & 3].y + grid[i][j].z;
}

typedef struct { int rows, columns; double *data; } matrix;
static double *at(const matrix *a, int i, int j) { return &a->data[i * a->columns + j]; }
static double get(matrix a, int i, int j) { return a.data[i * a.columns + j]; }
void product(matrix *c, const matrix *a, const matrix *b) {
  for (int i = 0; i < a->rows; i++)
    for (int j = 0; j < b->columns; j++)
      for (int k = 0; k < a->columns; k++) *at(c, i, j) += *at(a, i, k) * get(*b, k, j);
}

struct filter { int calls; struct { float gain, state; } stage; float taps[3]; };
void filtered(int n, struct filter *f, float *x) {
  for (int i = 0; i < n; i++) {
    f->stage.state = f->stage.gain * x[i] - f->stage.state;
    x[i] = f->stage.state * f->taps[i % 3];
    f->calls++;
  }
}

struct count { int up, down; };
void exchanged(int n, struct count *a, struct count *b) {
  for (int i = 0; i < n; i++) { struct count kept = *a; *a = *b; *b = (struct count){kept.up + 1, kept.down}; }
}

struct wave { double complex amplitude; double weight, spare; };
void weigh(int n, struct wave *w, const int *order, double *restrict out) {
  for (int i = 0; i < n; i++) { w[i].amplitude *= w[i].weight; out[i] = w[order[i] & 1].spare; }
}

/* ---- Rows */

void rows_product(int m, int n, double **c, double **a, double **b) {
  for (int i = 0; i < m; i++)
    for (int j = 0; j < n; j++)
      for (int k = 0; k < m; k++) c[i][j] += a[i][k] * b[k][j];
}

void volume(int m, int n, float ***v, float *scale) {
  for (int i = 0; i < 2; i++)
    for (int j = 1; j < m; j++) {
      float *row = v[i][j];
      for (int k = 0; k < n; k++) row[k] += v[i][j - 1][k] * scale[k];
    }
}

struct table { int m, n; int **row; };
void transposed(struct table *to, const struct table *from) {
  for (int i = 0; i < from->m; i++)
    for (int j = 0; j < from->n; j++) to->row[j][i] = from->row[i][j];
}

void pointers_to_structs(int n, struct body **b) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) b[i]->vx += b[j]->x - b[i]->y;
}

void coloured_rows(int m, int n, rgb **image) {
  for (int y = 0; y < m; y++)
    for (int x = 0; x < n; x++) image[y][x].r = image[y][x].g ^ image[y][x].b;
}
