/* The matrix product out = start + a b, for a rank's thin share of a batch.

     a      (m, k)
     b      (k, n)                Usually the weights.
     out    (m, n)
     panel  (DEPTH, PANEL)        The part of b in use, copied so that it stays in the cache.
     tile   (TILE_ROWS, PANEL)    The part of out that is summed in registers.

   BLAS first copies all the weights, which takes a rank as long for 16 rows as for 1,000. Here the
   next panel, which other cores have just written, is fetched while the current one is in use.
   Each sum runs through k in order, so no value depends on how rows or columns are divided. */
#include "simd.h"

#define TILE_ROWS 6
#define TILE_VECS (LANES == 16 ? 4 : 2)
#define PANEL (TILE_VECS * LANES)
#define DEPTH (LANES == 16 ? 128 : 256)
#define FEW_ROWS 32         /* For so few rows of a, copying a panel does not pay. */
#define CLASHING_STRIDE 256 /* Rows that lie a multiple of this apart share cache sets. */
#define CACHE_LINE 64       /* In bytes. */
#define CACHE_LINE_FLOATS 16

/* Strides count floats. */
typedef struct {
    float *values;
    ptrdiff_t row_stride;
    ptrdiff_t column_stride;
} Matrix;

typedef struct {
    Matrix a;           /* (rows, depth) */
    const float *panel; /* (depth, PANEL) */
    float *out;         /* (rows, PANEL) */
    const float *start; /* (rows, PANEL): what the sums start from, or NULL for zeros. */
    ptrdiff_t panel_stride;
    ptrdiff_t out_stride;
    ptrdiff_t start_stride;
    ptrdiff_t rows;
    ptrdiff_t depth;
    const char *ahead;    /* The next address of b to prefetch. */
    ptrdiff_t ahead_step; /* In bytes, for each row of the panel. */
} Tile;

static inline ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* The part of a matrix from this row and column on. */
static inline Matrix submatrix(Matrix m, ptrdiff_t row, ptrdiff_t column) {
    float *corner = m.values + row * m.row_stride + column * m.column_stride;
    return (Matrix){corner, m.row_stride, m.column_stride};
}

/* Computes one tile. The sizes are constants at each call, so that the sums stay in registers.
   Rows past t->rows repeat the last one, and are not stored. */
static inline __attribute__((always_inline)) void multiply_tile(
    Tile *t, /* IN/OUT */
    const int rows,
    const int vecs
) {
    vec sums[TILE_ROWS][TILE_VECS];
    const float *a[TILE_ROWS];
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
        ptrdiff_t row = i < t->rows ? i : t->rows - 1;
        a[i] = t->a.values + row * t->a.row_stride;
#pragma GCC unroll 4
        for (int j = 0; j < vecs; j++) {
            sums[i][j] = t->start ? ((const vec *)(t->start + row * t->start_stride))[j] : splat(0);
        }
    }

    const float *b = t->panel;
    const float *end = b + t->depth * t->panel_stride;
    const char *ahead = t->ahead;
    ptrdiff_t at = 0;
    while (b != end) {
        prefetch_to_read(ahead);
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
#pragma GCC unroll 4
            for (int j = 0; j < vecs; j++) {
                sums[i][j] += splat(a[i][at]) * ((const vec *)b)[j];
            }
        }
        b += t->panel_stride;
        at += t->a.column_stride;
        ahead += t->ahead_step;
    }
    t->ahead = ahead;

#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
#pragma GCC unroll 4
        for (int j = 0; j < vecs; j++) {
            if (i < t->rows) {
                ((vec *)(t->out + i * t->out_stride))[j] = sums[i][j];
            }
        }
    }
}

/* Computes a tile with the shortest code that covers its rows. */
static inline __attribute__((always_inline)) void multiply_rows(Tile *t, const int vecs) {
    if (t->rows > 4) {
        multiply_tile(t, 6, vecs);
    } else if (t->rows > 2) {
        multiply_tile(t, 4, vecs);
    } else {
        multiply_tile(t, 2, vecs);
    }
}

/* Computes a tile with the narrowest code that covers its columns. */
static void multiply_any_tile(Tile *t, ptrdiff_t columns) {
    if (columns <= LANES) {
        multiply_rows(t, 1);
    } else if (columns <= 2 * LANES) {
        multiply_rows(t, 2);
    } else {
        multiply_rows(t, TILE_VECS);
    }
}

/* Transposes a square of LANES vectors in place. */
static inline void transpose(vec *rows) {
    vec other[LANES];
#pragma GCC unroll 4
    for (int size = 1; size < LANES; size *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++) {
            other[i] = PICK(rows[2 * i], rows[2 * i + 1], EVEN);
            other[LANES / 2 + i] = PICK(rows[2 * i], rows[2 * i + 1], ODD);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
            rows[i] = other[i];
        }
    }
}

/* Copies the top left corner of b into a panel. Each loop takes the rows that those before left. */
static void fill_panel(
    vec *panel, /* OUT (depth, PANEL) */
    Matrix b,   /* (depth, columns) */
    ptrdiff_t depth,
    ptrdiff_t columns
) {
    ptrdiff_t k = 0;
    if (columns < PANEL) {
        memset(panel, 0, depth * PANEL * sizeof(float));
    }
    if (b.column_stride == 1 && columns == PANEL) { /* A copy of constant size needs no call. */
        for (; k < depth; k++) {
            memcpy(panel + k * TILE_VECS, b.values + k * b.row_stride, PANEL * sizeof(float));
        }
    }
    if (b.column_stride == 1) {
        for (; k < depth; k++) {
            memcpy(panel + k * TILE_VECS, b.values + k * b.row_stride, columns * sizeof(float));
        }
    }
    for (; b.row_stride == 1 && k + LANES <= depth; k += LANES) { /* b is a transpose. */
        for (ptrdiff_t j = 0; j < columns; j += LANES) {
            vec square[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) {
                ptrdiff_t column = j + i < columns ? j + i : j;
                square[i] = *(vec *)(b.values + column * b.column_stride + k);
            }
            transpose(square);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) {
                panel[(k + i) * TILE_VECS + j / LANES] = square[i];
            }
        }
    }
    for (; k < depth; k++) {
        for (ptrdiff_t j = 0; j < columns; j++) {
            ((float *)panel)[k * PANEL + j] = b.values[k * b.row_stride + j * b.column_stride];
        }
    }
}

/* Computes a tile whose rows do not fill whole vectors, by way of a padded copy. */
static inline __attribute__((always_inline)) void multiply_ragged_tile(
    Tile *t,                        /* IN/OUT */
    float padded[TILE_ROWS][PANEL], /* SCRATCH */
    ptrdiff_t columns
) {
    float *out = t->out;
    ptrdiff_t out_stride = t->out_stride;
    if (t->start) {
        for (ptrdiff_t i = 0; i < t->rows; i++) {
            memcpy(padded[i], t->start + i * t->start_stride, columns * sizeof(float));
        }
        t->start = padded[0];
    }
    t->start_stride = PANEL;
    t->out = padded[0];
    t->out_stride = PANEL;
    multiply_any_tile(t, columns);
    for (ptrdiff_t i = 0; i < t->rows; i++) {
        memcpy(out + i * out_stride, padded[i], columns * sizeof(float));
    }
}

/* out = start + a b. The rows of out and start are contiguous. */
static void multiply(
    Matrix out,   /* OUT (m, n) */
    Matrix start, /* (m, n). It may be out, one row with a stride of 0, or NULL for zeros. */
    Matrix a,     /* (m, k) */
    Matrix b,     /* (k, n) */
    ptrdiff_t m,
    ptrdiff_t k,
    ptrdiff_t n
) {
    if (m == 0) {
        return;
    }
    vec panel[DEPTH * TILE_VECS] __attribute__((aligned(CACHE_LINE)));
    float padded[TILE_ROWS][PANEL] = {{0}};
    ptrdiff_t across = (n + PANEL - 1) / PANEL; /* b is so many panels wide, and so many high. */
    ptrdiff_t down = k ? (k + DEPTH - 1) / DEPTH : 1;
    int by_rows = b.column_stride == 1; /* The panels are taken in the order in which b lies. */

    /* The tiles of one panel share the work of prefetching the next. */
    ptrdiff_t tiles = m < TILE_ROWS ? 1 : m / TILE_ROWS;
    Tile t = {.ahead_step = least(CACHE_LINE, TILE_VECS * sizeof(vec) / tiles + 1)};

    for (ptrdiff_t number = 0; number < across * down; number++) {
        ptrdiff_t first = (by_rows ? number / across : number % down) * DEPTH;
        ptrdiff_t column = (by_rows ? number % across : number / down) * PANEL;
        ptrdiff_t columns = least(PANEL, n - column);
        Matrix so_far = first ? out : start;

        t.depth = least(DEPTH, k - first);
        if (m <= FEW_ROWS && by_rows && columns == PANEL && b.row_stride % CLASHING_STRIDE) {
            t.panel = submatrix(b, first, column).values;
            t.panel_stride = b.row_stride;
        } else {
            fill_panel(panel, submatrix(b, first, column), t.depth, columns);
            t.panel = (float *)panel;
            t.panel_stride = PANEL;
        }
        if (by_rows) {
            t.ahead = (const char *)(b.values + (first + DEPTH) * b.row_stride + column * DEPTH);
        } else {
            t.ahead = (const char *)(b.values + (column + PANEL) * b.column_stride + first * PANEL);
        }

        for (ptrdiff_t row = 0; row < m; row += TILE_ROWS) {
            t.a = submatrix(a, row, first);
            t.rows = least(TILE_ROWS, m - row);
            t.out = submatrix(out, row, column).values;
            t.out_stride = out.row_stride;
            t.start = so_far.values ? submatrix(so_far, row, column).values : NULL;
            t.start_stride = so_far.row_stride;
            if (first == 0) { /* Another core may have read the last result. */
                for (ptrdiff_t i = 0; i < t.rows; i++) {
                    for (ptrdiff_t j = 0; j < columns; j += CACHE_LINE_FLOATS) {
                        prefetch_to_write(t.out + i * out.row_stride + j);
                    }
                }
            }
            if (columns == PANEL || columns == LANES || columns == 2 * LANES) {
                multiply_any_tile(&t, columns);
            } else {
                multiply_ragged_tile(&t, padded, columns);
            }
        }
    }
}
