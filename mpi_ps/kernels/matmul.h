/* A matrix product for a rank's thin share of a batch. BLAS first copies all the weights, which takes a rank as long
   for 16 rows as for 1,000; here the weights, which other cores have just written, arrive while the last are in use.
   Each sum runs through k in order, so a value does not depend on how the rows or columns are divided. */
#include "simd.h"

#define TILE_ROWS 6
#define TILE_VECS (LANES == 16 ? 4 : 2)
#define PANEL (TILE_VECS * LANES)
#define DEPTH (LANES == 16 ? 128 : 256)
#define FEW_ROWS 32 /* So few read b where it lies. */

typedef struct {
    float *values;
    ptrdiff_t row, column; /* Strides, in floats. */
} Matrix;

typedef struct {
    Matrix a;
    const float *panel;
    float *out;
    const float *start; /* What the sums start from, or NULL. */
    ptrdiff_t panel_row, out_row, start_row, rows, depth;
    const char *ahead;
    ptrdiff_t ahead_step;
} Tile;

static inline __attribute__((always_inline)) void multiply_tile(Tile *t, const int rows, const int vecs) {
    vec sums[TILE_ROWS][TILE_VECS];
    const float *a[TILE_ROWS];
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
        ptrdiff_t row = i < t->rows ? i : t->rows - 1;
        a[i] = t->a.values + row * t->a.row;
#pragma GCC unroll 4
        for (int j = 0; j < vecs; j++) sums[i][j] = t->start ? ((const vec *)(t->start + row * t->start_row))[j] : splat(0);
    }
    const float *b = t->panel, *end = b + t->depth * t->panel_row;
    const char *ahead = t->ahead;
    for (ptrdiff_t at = 0; b != end; b += t->panel_row, at += t->a.column, ahead += t->ahead_step) {
        prefetch_to_read(ahead);
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++)
#pragma GCC unroll 4
            for (int j = 0; j < vecs; j++) sums[i][j] += splat(a[i][at]) * ((const vec *)b)[j];
    }
    t->ahead = ahead;
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (int j = 0; j < vecs; j++)
            if (i < t->rows) ((vec *)(t->out + i * t->out_row))[j] = sums[i][j];
}

static inline __attribute__((always_inline)) void multiply_rows(Tile *t, const int vecs) {
    if (t->rows > 4) multiply_tile(t, 6, vecs);
    else if (t->rows > 2) multiply_tile(t, 4, vecs);
    else multiply_tile(t, 2, vecs);
}

static void multiply_any_tile(Tile *t, ptrdiff_t columns) {
    if (columns <= LANES) multiply_rows(t, 1);
    else if (columns <= 2 * LANES) multiply_rows(t, 2);
    else multiply_rows(t, TILE_VECS);
}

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
        for (int i = 0; i < LANES; i++) rows[i] = other[i];
    }
}

static void fill_panel(vec *panel, Matrix b, ptrdiff_t depth, ptrdiff_t columns) {
    ptrdiff_t k = 0;
    if (columns < PANEL) memset(panel, 0, depth * PANEL * sizeof(float));
    if (b.column == 1 && columns == PANEL)
        for (; k < depth; k++) memcpy(panel + k * TILE_VECS, b.values + k * b.row, PANEL * sizeof(float));
    if (b.column == 1)
        for (; k < depth; k++) memcpy(panel + k * TILE_VECS, b.values + k * b.row, columns * sizeof(float));
    for (; b.row == 1 && k + LANES <= depth; k += LANES)
        for (ptrdiff_t j = 0; j < columns; j += LANES) {
            vec square[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) square[i] = *(vec *)(b.values + (j + i < columns ? j + i : j) * b.column + k);
            transpose(square);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) panel[(k + i) * TILE_VECS + j / LANES] = square[i];
        }
    for (; k < depth; k++)
        for (ptrdiff_t j = 0; j < columns; j++) ((float *)panel)[k * PANEL + j] = b.values[k * b.row + j * b.column];
}

static inline Matrix from_cell(Matrix m, ptrdiff_t row, ptrdiff_t column) {
    return (Matrix){m.values + row * m.row + column * m.column, m.row, m.column};
}

static inline ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* out = start + a b, for a of (m, k) and b of (k, n). The rows of out and start are contiguous. start may be out, one
   row (with a stride of 0), or have no values. */
static void multiply(Matrix out, Matrix start, Matrix a, Matrix b, ptrdiff_t m, ptrdiff_t k, ptrdiff_t n) {
    vec panel[DEPTH * TILE_VECS] __attribute__((aligned(64)));
    float edge[TILE_ROWS][PANEL] = {{0}};
    ptrdiff_t panels = (n + PANEL - 1) / PANEL, layers = k ? (k + DEPTH - 1) / DEPTH : 1;
    int by_rows = b.column == 1; /* b is read in the order in which it lies. */
    Tile t = {.ahead_step = least(64, TILE_VECS * sizeof(vec) / (m / TILE_ROWS + !(m / TILE_ROWS)) + 1)};
    for (ptrdiff_t block = 0; m && block < panels * layers; block++) {
        ptrdiff_t first = (by_rows ? block / panels : block % layers) * DEPTH;
        ptrdiff_t column = (by_rows ? block % panels : block / layers) * PANEL, columns = least(PANEL, n - column);
        Matrix before = first ? out : start;
        t.depth = least(DEPTH, k - first);
        if (m <= FEW_ROWS && by_rows && columns == PANEL && b.row % 256) { /* Else rows share cache sets. */
            t.panel = from_cell(b, first, column).values, t.panel_row = b.row;
        } else {
            fill_panel(panel, from_cell(b, first, column), t.depth, columns);
            t.panel = (float *)panel, t.panel_row = PANEL;
        }
        t.ahead = (const char *)(by_rows ? b.values + (first + DEPTH) * b.row + column * DEPTH
                                         : b.values + (column + PANEL) * b.column + first * PANEL);
        for (ptrdiff_t row = 0; row < m; row += TILE_ROWS) {
            t.a = from_cell(a, row, first), t.rows = least(TILE_ROWS, m - row);
            t.out = from_cell(out, row, column).values, t.out_row = out.row;
            t.start = before.values ? from_cell(before, row, column).values : NULL, t.start_row = before.row;
            for (ptrdiff_t i = 0; !first && i < t.rows; i++) /* Another core may have read the last result. */
                for (ptrdiff_t j = 0; j < columns; j += 16) prefetch_to_own(t.out + i * out.row + j);
            if (columns == PANEL || columns == LANES || columns == 2 * LANES) {
                multiply_any_tile(&t, columns);
                continue;
            }
            for (ptrdiff_t i = 0; t.start && i < t.rows; i++) memcpy(edge[i], t.start + i * t.start_row, columns * sizeof(float));
            t.start = t.start ? edge[0] : NULL, t.out = edge[0], t.start_row = t.out_row = PANEL;
            multiply_any_tile(&t, columns);
            for (ptrdiff_t i = 0; i < t.rows; i++) memcpy(from_cell(out, row + i, column).values, edge[i], columns * sizeof(float));
        }
    }
}
