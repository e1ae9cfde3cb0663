/* What the programs of c_programs.py and their driver share. */
#include <complex.h>

struct body { double x, y; float mass; int id; };
typedef struct { float re, im; } pair;
struct picture { int width, height; unsigned char *pixels; struct { float gain; } look; };

struct data {
    int n, m, gap, *x, *column, *start;
    float *f, *e, *a;
    double *d, **rows;
    unsigned *u;
    signed char *c;
    union { double complex *z; double *parts; };
    _Float16 *h;
    struct body *bodies;
    pair *pairs;
    struct picture *image;
};

struct program {
    const char *name, *parameters;
    int strict_fp;
    double (*original)(struct data *), (*rewritten)(struct data *);
};

extern const struct program programs[];
extern int optimised;
