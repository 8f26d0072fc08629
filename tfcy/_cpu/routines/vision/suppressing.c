/* Routines for non-max suppression. */
#include "ranking.h"

typedef struct {
    float top, left, bottom, right, area;
} Box;

/* If either is NaN, these give the first. */
static inline float least(float a, float b) { return b < a ? b : a; }
static inline float most(float a, float b) { return a < b ? b : a; }

/* Reads any two opposite corners. */
static inline Box box_at(const float *at) {
    Box box = {least(at[0], at[2]), least(at[1], at[3]), most(at[0], at[2]), most(at[1], at[3]), 0};
    box.area = (box.bottom - box.top) * (box.right - box.left);
    return box;
}

/* Returns the intersection over the union. */
static inline float overlap_of(Box a, Box b) {
    if (a.area <= 0 || b.area <= 0) return 0;
    const float shared = most(least(a.bottom, b.bottom) - most(a.top, b.top), 0) *
                         most(least(a.right, b.right) - most(a.left, b.left), 0);
    return shared / (a.area + b.area - shared);
}

/* Most boxes are apart, which one branch finds out. */
static inline bool overlaps_more(Box a, Box b, float limit) {
    const bool are_apart =
        (a.bottom <= b.top) | (b.bottom <= a.top) | (a.right <= b.left) | (b.right <= a.left);
    return !are_apart && overlap_of(a, b) > limit;
}

static inline bool scores_less(Candidate a, Candidate b) { return a.score < b.score; }

static inline bool comes_later(Candidate a, Candidate b) {
    return a.score < b.score || (a.score == b.score && a.box > b.box);
}

static float scalar_at(const Invocation *call, int position) {
    return *(const float *)call->inputs[position].data;
}

static bool check_overlap(Invocation *call, float overlap) {
    return (overlap >= 0 && overlap <= 1) ||
           INVALID("iou_threshold must be in [0, 1], but is %g", overlap);
}

/* The state of `suppress`. A candidate's note counts the chosen boxes that it has been held to. */
typedef struct {
    const float *overlaps; /* a matrix of them, or NULL */
    int64_t box_count;
    float most_overlap, least_score, sigma;
    int32_t *chosen;
    Box *chosen_boxes;
    int32_t count;
} Choice;

/* Lowers a candidate's score for the boxes that have been chosen since it was last looked at.
 * Returns false if one of them rules it out. */
static inline bool hold_to_chosen(const Choice *own, Candidate *next, Box box) {
    for (int64_t i = own->count - 1; i >= next->note && next->score > own->least_score; i--) {
        const float overlap = own->overlaps
                                  ? own->overlaps[next->box * own->box_count + own->chosen[i]]
                                  : overlap_of(box, own->chosen_boxes[i]);
        if (own->sigma > 0) {
            const float exponent = -0.5f / own->sigma * overlap * overlap;
            if (exponent != 0) next->score *= expf(exponent);
        } else if (overlap > own->most_overlap) {
            return false;
        } else if (!(overlap <= own->most_overlap)) { /* TensorFlow gives a NaN no weight */
            next->score *= 0;
        } else if (isinf(overlap)) {
            return false;
        }
    }
    next->note = own->count;
    return true;
}

/* Takes boxes or their overlaps, scores, the most to choose, the thresholds for overlaps and
 * scores, and the sigma of soft suppression. It gives the chosen ones, their scores and their
 * count. Its parameters say whether it has overlaps, and whether it fills the results up with
 * zeros. */
ROUTINE(suppress) {
    const float *boxes = call->inputs[0].data, *scores = call->inputs[1].data;
    const int64_t box_count = call->inputs[1].count, wanted = index_at(&call->inputs[2], 0);
    const bool has_overlaps = call->parameters[0], is_padded = call->parameters[1];
    Choice own = {has_overlaps ? boxes : NULL,
                  box_count,
                  scalar_at(call, 3),
                  scalar_at(call, 4),
                  scalar_at(call, 5),
                  NULL,
                  NULL,
                  0};
    if (!has_overlaps && !check_overlap(call, own.most_overlap)) return false;
    if (!(own.sigma >= 0)) return INVALID("soft_nms_sigma must be >= 0, but is %g", own.sigma);
    if (wanted < 0) return INVALID("output size must be non-negative, but is %d", (int)wanted);
    if (box_count > INT32_MAX) return fail(call, ERROR_DECLINED, "it has too many boxes");
    const int64_t room = wanted < box_count ? wanted : box_count,
                  length = is_padded ? wanted : room;
    Candidate *heap = scratch(call, box_count, sizeof *heap);
    float *kept = output(call, 1, length);
    own.chosen = output(call, 0, length);
    own.chosen_boxes = scratch(call, room, sizeof *own.chosen_boxes);
    if (!heap || !kept || !own.chosen || !own.chosen_boxes) return false;
    int64_t waiting = 0;
    for (int32_t i = 0; i < box_count; i++) {
        if (scores[i] > own.least_score) heap[waiting++] = (Candidate){scores[i], i, 0};
    }
    make_heap(heap, waiting, comes_later);
    while (waiting && own.count < wanted) {
        Candidate next = take_top(heap, &waiting, comes_later);
        const float score = next.score;
        const Box box = has_overlaps ? (Box){0} : box_at(boxes + 4 * (int64_t)next.box);
        if (!may_work_on(call, 8 * (int64_t)(own.count - next.note + 8))) return false;
        if (!hold_to_chosen(&own, &next, box)) continue;
        if (next.score == score) {
            own.chosen_boxes[own.count] = box;
            kept[own.count] = score;
            own.chosen[own.count++] = next.box;
        } else if (next.score > own.least_score) {
            rise(heap, waiting++, 0, next, comes_later);
        }
    }
    set_index(&call->outputs[2], 0, own.count);
    for (int64_t i = own.count; i < length; i++) own.chosen[i] = 0, kept[i] = 0;
    if (is_padded) return true;
    call->found[0] = own.count;
    return output(call, 0, own.count) && output(call, 1, own.count);
}

/* The state of `suppress_classes`, for one image. A candidate's note is its class. */
typedef struct {
    const float *boxes, *scores;
    int64_t box_count, classes, variants; /* A box has one variant, or one for each class. */
    int64_t room;                         /* for the chosen boxes of one class */
    float most_overlap, least_score;
    Candidate *heap;
    Box *chosen_boxes;
} Detection;

static inline const float *corners_of(const Detection *own, Candidate x) {
    return own->boxes + 4 * (x.box * own->variants + (own->variants > 1 ? x.note : 0));
}

/* Chooses the boxes of one class, and returns their count, or -1 if the run has ended. As in
 * TensorFlow, the rest of its room gets blanks, which are sorted with the others. */
static int64_t choose_in_class(Invocation *call, Detection *own, int32_t class, Candidate *chosen) {
    int64_t waiting = 0, count = 0;
    for (int32_t i = 0; i < own->box_count; i++) {
        const Candidate next = {own->scores[i * own->classes + class], i, class};
        if (next.score > own->least_score) rise(own->heap, waiting++, 0, next, scores_less);
    }
    while (waiting && count < own->room) {
        const Candidate next = take_top(own->heap, &waiting, scores_less);
        const Box box = box_at(corners_of(own, next));
        int64_t i = count;
        while (i && !overlaps_more(box, own->chosen_boxes[i - 1], own->most_overlap)) i--;
        if (!may_work_on(call, 8 * (count - i + 8))) return -1;
        if (!i) own->chosen_boxes[count] = box, chosen[count++] = next;
    }
    for (int64_t i = count; i < own->room; i++) chosen[i] = (Candidate){-1, -1, -1};
    return count;
}

/* Writes the `count` best candidates of an image, and zeros after them. */
static void report(Invocation *call, const Detection *own, int64_t image, const Candidate *best,
                   int64_t count) {
    const int64_t length = call->outputs[1].dims[1];
    float *boxes = (float *)call->outputs[0].data + 4 * image * length;
    float *scores = (float *)call->outputs[1].data + image * length;
    float *classes = (float *)call->outputs[2].data + image * length;
    for (int64_t i = 0; i < length; i++) {
        scores[i] = i < count ? best[i].score : 0;
        classes[i] = i < count ? (float)best[i].note : 0;
        for (int j = 0; j < 4; j++) {
            const float edge = i < count && best[i].box >= 0 ? corners_of(own, best[i])[j] : 0;
            boxes[4 * i + j] = call->parameters[0] ? most(least(edge, 1), 0) : edge;
        }
    }
    set_index(&call->outputs[3], image, count);
}

/* Takes boxes, scores, the most to choose of each class, and the thresholds for overlaps and
 * scores. It gives the boxes, scores and classes that it chooses for each image, and their count.
 * Its parameter says whether it clips those boxes. */
ROUTINE(suppress_classes) {
    const int64_t *dims = call->inputs[1].dims, wanted = index_at(&call->inputs[2], 0);
    const int64_t length = call->outputs[1].dims[1];
    Detection own = {.box_count = dims[1],
                     .classes = dims[2],
                     .variants = call->inputs[0].dims[2],
                     .room = wanted < dims[1] ? wanted : dims[1],
                     .most_overlap = scalar_at(call, 3),
                     .least_score = scalar_at(call, 4)};
    if (wanted <= 0) return INVALID("max_size_per_class must be positive, but is %d", (int)wanted);
    if (!check_overlap(call, own.most_overlap)) return false;
    if (own.variants != 1 && own.variants != own.classes)
        return INVALID("third dimension of boxes must be either 1 or num classes");
    if (own.box_count > INT32_MAX || own.classes > INT32_MAX)
        return fail(call, ERROR_DECLINED, "it has too many boxes or classes");
    if (!dims[0]) return true;
    Candidate *chosen = scratch(call, own.room * own.classes, sizeof *chosen);
    own.heap = scratch(call, own.box_count, sizeof *own.heap);
    own.chosen_boxes = scratch(call, own.room, sizeof *own.chosen_boxes);
    if (!chosen || !own.heap || !own.chosen_boxes) return false;
    for (int64_t image = 0; image < dims[0]; image++) {
        own.boxes = (const float *)call->inputs[0].data + image * own.box_count * own.variants * 4;
        own.scores = (const float *)call->inputs[1].data + image * own.box_count * own.classes;
        int64_t total = 0;
        for (int32_t class = 0; own.room && class < own.classes; class++) {
            const int64_t count = choose_in_class(call, &own, class, chosen + class * own.room);
            if (count < 0) return false;
            total += count;
        }
        if (total > length) total = length;
        sort_candidates(chosen, own.room * own.classes, total);
        report(call, &own, image, chosen, total);
    }
    return true;
}
