/* Strided copies, and chains of elementwise operations that pass their values in the L1 cache.
 *
 * These steps have at least two loops, and a unit is one element. */

enum { BLOCK = 512 }; /* the elements in a register */

typedef struct {
    _Alignas(64) char bytes[BLOCK * sizeof(int64_t)];
} Register;

/* Some whole rows of the two innermost loops, or a part of one row. */
typedef struct {
    int64_t rows, width;
    int64_t index[MAX_LOOPS];
} Block;

/* Returns the size of the block that begins at `position` and has at most `limit` elements. */
INLINE int64_t find_block(const Step *step, int64_t position, int64_t limit, Block *block) {
    int64_t last = step->rank - 1, columns = step->dims[last];
    for (int64_t loop = last; loop >= 0; loop--) {
        block->index[loop] = position ? position % step->dims[loop] : 0;
        if (position) position /= step->dims[loop];
    }
    block->width = smaller(columns - block->index[last], limit);
    block->rows = 1;
    if (block->index[last] == 0 && limit >= 2 * columns) {
        block->rows = smaller(limit / columns, step->dims[last - 1] - block->index[last - 1]);
    }
    return block->rows * block->width;
}

/* A strided view of a block in one operand. The strides are in bytes. */
typedef struct {
    char *data;
    int64_t row_stride, stride;
} Window;

INLINE Window moved(Window window, int64_t rows, int64_t columns) {
    window.data += rows * window.row_stride + columns * window.stride;
    return window;
}

INLINE Window window_on(const Task *task, int64_t operand, const Block *block) {
    const int64_t *strides = task->step->operands[operand].strides, rank = task->step->rank;
    int64_t offset = 0;
    for (int64_t loop = 0; loop < rank; loop++) offset += block->index[loop] * strides[loop];
    return (Window){task->data[operand] + offset, strides[rank - 2], strides[rank - 1]};
}

INLINE Window window_on_register(Register *where, const Block *block, int64_t itemsize) {
    return (Window){where->bytes, block->width * itemsize, itemsize};
}

/* Tells whether operations can work on the window as it is. */
INLINE bool is_usable_in_place(Window window, const Block *block, int64_t itemsize) {
    return window.stride == itemsize && block->rows * block->width >= LANES &&
           (block->rows == 1 || window.row_stride == block->width * itemsize);
}

/* Copies like memcpy, but inline for the many short runs, which cost less than a call. */
INLINE void copy_bytes(char *target, const char *source, int64_t count) {
    if (count > 1024 || count % sizeof(float)) {
        memcpy(target, source, count);
        return;
    }
    int64_t done = 0;
    for (; done + (int64_t)sizeof(f32) <= count; done += sizeof(f32)) {
        VECTOR_AT(f32, target + done) = VECTOR_AT(f32, source + done);
    }
    int64_t rest = (count - done) / sizeof(float);
    if (rest) store_part(target + done, load_part(source + done, rest), rest);
}

#define COPY_ROW(T)                                                                                \
    if (source.stride == 0 && target.stride == itemsize) {                                         \
        T##_element value = ELEMENT_AT(T, from, 0);                                                \
        int64_t i = 0;                                                                             \
        for (; i + LANES <= width; i += LANES) VECTOR_AT(T, to + i * itemsize) = value + (T){0};   \
        for (; i < width; i++) ELEMENT_AT(T, to, i) = value;                                       \
    } else {                                                                                       \
        for (int64_t i = 0; i < width; i++) {                                                      \
            ELEMENT_AT(T, to + i * target.stride, 0) = ELEMENT_AT(T, from + i * source.stride, 0); \
        }                                                                                          \
    }

/* Copies items of four bytes from dense columns to dense rows, in squares that may overlap. */
static void copy_transposed(Window target, Window source, int64_t rows, int64_t width) {
    for (int64_t right = 0; right < width; right += LANES) {
        for (int64_t down = 0; down < rows; down += LANES) {
            int64_t row = smaller(down, rows - LANES), column = smaller(right, width - LANES);
            f32 square[LANES];
            PRAGMA(GCC unroll 16)
            for (int i = 0; i < LANES; i++)
                square[i] = VECTOR_AT(f32, moved(source, row, column + i).data);
            transpose(square);
            PRAGMA(GCC unroll 16)
            for (int i = 0; i < LANES; i++)
                VECTOR_AT(f32, moved(target, row + i, column).data) = square[i];
        }
    }
}

static void copy_window(Window target, Window source, const Block *block, int64_t itemsize) {
    int64_t width = block->width;
    if (itemsize == 4 && source.row_stride == 4 && source.stride > 4 && target.stride == 4 &&
        smaller(block->rows, width) >= LANES) {
        copy_transposed(target, source, block->rows, width);
        return;
    }
    for (int64_t row = 0; row < block->rows; row++) {
        char *to = target.data + row * target.row_stride;
        const char *from = source.data + row * source.row_stride;
        if (source.stride == itemsize && target.stride == itemsize) {
            copy_bytes(to, from, width * itemsize);
        } else if (itemsize == 4) {
            COPY_ROW(i32)
        } else if (itemsize == 8) {
            COPY_ROW(i64)
        } else if (itemsize == 2) {
            COPY_ROW(i16)
        } else {
            COPY_ROW(b8)
        }
    }
}

static bool copy(const Task *task, int64_t begin, int64_t end) {
    for (Block block; begin < end;) {
        begin += find_block(task->step, begin, end - begin, &block);
        copy_window(window_on(task, 0, &block), window_on(task, 1, &block), &block,
                    task->step->operands[0].itemsize);
    }
    return true;
}

/* Writes the parameters, which are sizes that the call has determined, as int64. */
static bool integers(const Task *task, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) ELEMENT_AT(i64, task->data[0], i) = task->parameters[i];
    return true;
}

/* Sets as many bytes to zero as the parameter says. It is one unit. */
static bool clear(const Task *task, UNUSED int64_t begin, UNUSED int64_t end) {
    memset(task->data[0], 0, task->parameters[0]);
    return true;
}

/* Returns a block of an operand, from where it is if possible and else through `staging`. */
INLINE Source read_block(Window window, const Block *block, int64_t itemsize, Register *staging) {
    if (is_usable_in_place(window, block, itemsize)) return (Source){window.data, 1};
    if (window.stride == 0 && (block->rows == 1 || window.row_stride == 0)) {
        if (itemsize == 4) VECTOR_AT(i32, staging) = ELEMENT_AT(i32, window.data, 0) + (i32){0};
        if (itemsize == 8) VECTOR_AT(i64, staging) = ELEMENT_AT(i64, window.data, 0) + (i64){0};
        if (itemsize == 2) VECTOR_AT(i16, staging) = ELEMENT_AT(i16, window.data, 0) + (i16){0};
        if (itemsize == 1) VECTOR_AT(b8, staging) = ELEMENT_AT(b8, window.data, 0) + (b8){0};
        return (Source){staging->bytes, 0};
    }
    /* A row that repeats is copied once, and then doubled. */
    int64_t rows = window.row_stride ? block->rows : 1, bytes = block->width * itemsize;
    copy_window(window_on_register(staging, block, itemsize), window,
                &(Block){.rows = rows, .width = block->width}, itemsize);
    for (; rows < block->rows; rows *= 2)
        copy_bytes(staging->bytes + rows * bytes, staging->bytes,
                   smaller(rows, block->rows - rows) * bytes);
    return (Source){staging->bytes, 1};
}

/* A source is the number of a register, or the negative of the number of an operand. */
typedef struct {
    int64_t operation, target, source_count, sources[3];
} Instruction;

typedef struct {
    int64_t length;
    Instruction instructions[]; /* the last one gives the result */
} Chain;

/* Computes one block. There is a window on each operand, of which the first is the result. */
static bool run_chain(const Chain *chain, const Operand *operands, const Window *windows,
                      const Block *block, Register *registers) {
    const Instruction *last = chain->instructions + chain->length - 1;
    int64_t itemsize = operands[0].itemsize;
    bool is_direct = is_usable_in_place(windows[0], block, itemsize);
    Register staging[3];
    for (const Instruction *now = chain->instructions; now <= last; now++) {
        Source sources[3];
        for (int64_t i = 0; i < now->source_count; i++) {
            int64_t from = now->sources[i];
            sources[i] = from >= 0 ? (Source){registers[from].bytes, 1}
                                   : read_block(windows[-from], block, operands[-from].itemsize,
                                                &staging[i]);
        }
        char *target = now == last && is_direct ? windows[0].data : registers[now->target].bytes;
        if (!operation_at[now->operation](target, sources, block->rows * block->width))
            return false;
    }
    if (!is_direct) {
        copy_window(windows[0], window_on_register(&registers[last->target], block, itemsize),
                    block, itemsize);
    }
    return true;
}

/* A row that repeats, as a bias does, spelled out for a block. Later blocks may use it again. */
typedef struct {
    Register copies;
    const char *source;
    int64_t rows;
} RepeatedRow;

enum { REPEATED_ROWS = 4 }; /* that a step keeps */

INLINE Window spell_out(RepeatedRow *row, Window window, const Block *block, int64_t itemsize) {
    if (row->source != window.data || row->rows < block->rows) {
        read_block(window, block, itemsize, &row->copies);
        row->source = window.data, row->rows = block->rows;
    }
    return window_on_register(&row->copies, block, itemsize);
}

/* Computes the chain that its parameters hold. */
static bool map(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    Register registers[MAX_REGISTERS];
    Window windows[MAX_OPERANDS];
    RepeatedRow repeated[REPEATED_ROWS];
    for (int i = 0; i < REPEATED_ROWS; i++) repeated[i].source = NULL;
    for (Block block; begin < end;) {
        begin += find_block(step, begin, smaller(end - begin, BLOCK), &block);
        for (int64_t i = 0, kept = 0; i < step->operand_count; i++) {
            windows[i] = window_on(task, i, &block);
            bool repeats = block.rows > 1 && !windows[i].row_stride && windows[i].stride;
            if (repeats && kept < REPEATED_ROWS)
                windows[i] =
                    spell_out(&repeated[kept++], windows[i], &block, step->operands[i].itemsize);
        }
        if (!run_chain((const Chain *)task->parameters, step->operands, windows, &block, registers))
            return false;
    }
    return true;
}
