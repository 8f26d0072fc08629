/* Routines for regular expressions. Each takes strings, and the `Tables` of regex_programs.py.
 *
 * The matcher backtracks, and so finds the match that RE2 prefers. It never takes a fork twice at
 * one byte, not even in a later search, so that all matches in a text together take linear time. */
#include "utf8.h"

enum { TAKE, FORK, JUMP, CHECK, MARK, ACCEPT };
enum { TEXT_START, TEXT_END, LINE_START, LINE_END, WORD_BOUNDARY, NO_WORD_BOUNDARY };
enum { MARK_COUNT = 20, STEPS_BETWEEN_LOOKS = 1 << 17 };
enum { NO_MATCH, MATCH, FAILURE };

typedef struct {
    int32_t kind, next, operand, other;
} Instruction;

typedef struct {
    uint32_t ascii[4];
    int32_t count, bounds[];
} CharacterSet;

/* A branch that is still to be tried at `at`, and then at each of the `more` bytes before that.
 * If `instruction` is negative, it instead restores the mark `~instruction` to `at`. */
typedef struct {
    int64_t at;
    int32_t instruction, more;
} Branch;

typedef struct {
    const Instruction *program;
    const int32_t *sets;
    const uint8_t *first_bytes;
    Text text;
    int64_t marks[MARK_COUNT]; /* the start and the end of the match, and of each group */
    Draft branches;
    Draft taken; /* a row of bits for each byte from `origin` on, with one for each fork */
    int64_t origin, row_bytes, steps;
} Matcher;

static void open_matcher(Matcher *m, Invocation *call) {
    m->program = call->inputs[1].data, m->sets = call->inputs[2].data;
    m->first_bytes = call->inputs[3].data;
    m->row_bytes = 1, m->steps = 0;
    for (int64_t i = 0; i < call->inputs[1].dims[0]; i++) {
        if (m->program[i].kind == FORK) m->row_bytes = m->program[i].operand / 8 + 1;
    }
    open_draft(&m->branches, call);
    open_draft(&m->taken, call);
}

static void set_text(Matcher *m, Text text) { m->text = text, m->origin = m->taken.size = 0; }

/* Reads a character beyond ASCII as RE2 does, for which surrogates are ordinary. A form that is too
 * long or too large gives the number after the last character. */
static int32_t next_lenient(Text text, int64_t *at) {
    const int length = announced_length(text.data[*at]);
    if (!length || length > text.size - *at) return MALFORMED;
    int32_t character = text.data[*at] & (0x7F >> length);
    for (int i = 1; i < length; i++) {
        if (!is_continuation(text.data[*at + i])) return MALFORMED;
        character = character << 6 | (text.data[*at + i] & 0x3F);
    }
    *at += length;
    return character > LAST_CHARACTER || encoded_length(character) < length ? LAST_CHARACTER + 1
                                                                            : character;
}

static inline bool take(const CharacterSet *set, Text text, int64_t *at) {
    if (*at == text.size) return false;
    const uint8_t byte = text.data[*at];
    if (byte >= 0x80) return rank_among(set->bounds, set->count, next_lenient(text, at)) % 2;
    ++*at;
    return set->ascii[byte / 32] >> byte % 32 & 1;
}

static bool is_in_word(Text text, int64_t at) {
    const char byte = at >= 0 && at < text.size ? text.data[at] : 0;
    return byte == '_' || (uint8_t)(byte - '0') < 10 || (uint8_t)((byte | 32) - 'a') < 26;
}

static bool is_at(int place, Text text, int64_t at) {
    if (place == TEXT_START || place == LINE_START)
        return !at || (place == LINE_START && text.data[at - 1] == '\n');
    if (place == TEXT_END || place == LINE_END)
        return at == text.size || (place == LINE_END && text.data[at] == '\n');
    return (is_in_word(text, at - 1) != is_in_word(text, at)) == (place == WORD_BOUNDARY);
}

/* Returns the bits of the forks that were taken at a byte, or NULL. */
static inline uint8_t *taken_at(Matcher *m, int64_t at) {
    const int64_t offset = (at - m->origin) * m->row_bytes;
    if (offset >= m->taken.size) {
        const int64_t more = offset + 16 * m->row_bytes - m->taken.size;
        char *end = room_in(&m->taken, more);
        if (!end) return NULL;
        memset(end, 0, more);
        m->taken.size += more;
    }
    return (uint8_t *)m->taken.data + offset;
}

static inline Branch *last_branch(Matcher *m) {
    return m->branches.size ? (Branch *)(m->branches.data + m->branches.size) - 1 : NULL;
}

static inline bool postpone(Matcher *m, int32_t instruction, int64_t at) {
    Branch *last = last_branch(m);
    if (last && instruction >= 0 && last->instruction == instruction && last->at == at - 1 &&
        last->more < INT32_MAX) {
        last->at++, last->more++;
        return true;
    }
    if (!(last = (Branch *)room_in(&m->branches, sizeof *last))) return false;
    *last = (Branch){at, instruction, 0};
    m->branches.size += sizeof *last;
    return true;
}

/* Goes back to the latest branch that is left, and returns its instruction or -1. */
static inline int32_t resume(Matcher *m, int64_t *at) {
    for (Branch *last; (last = last_branch(m));) {
        const Branch branch = *last;
        if (last->more) {
            last->at--, last->more--;
        } else {
            m->branches.size -= sizeof *last;
        }
        if (branch.instruction >= 0) return *at = branch.at, branch.instruction;
        m->marks[~branch.instruction] = branch.at;
    }
    return -1;
}

/* Looks for a match that begins at `at`, which must not lie before that of an earlier try. */
static int match_from(Matcher *m, int64_t at) {
    const int64_t passed = (at - m->origin) * m->row_bytes;
    if (2 * passed >= m->taken.size) { /* What lies behind is not needed again. */
        m->taken.size = passed < m->taken.size ? m->taken.size - passed : 0;
        if (m->taken.size) memmove(m->taken.data, m->taken.data + passed, m->taken.size);
        m->origin = at;
    }
    m->branches.size = 0, m->marks[0] = at;
    for (int32_t position = 0; position >= 0;) {
        if (++m->steps % STEPS_BETWEEN_LOOKS == 0 && !may_go_on(m->taken.call)) return FAILURE;
        const Instruction step = m->program[position];
        bool holds = true;
        if (step.kind == TAKE) {
            holds = take((const CharacterSet *)(m->sets + step.operand), m->text, &at);
        } else if (step.kind == FORK) {
            uint8_t *row = taken_at(m, at), bit = 1 << step.operand % 8;
            if (!row) return FAILURE;
            holds = !(row[step.operand / 8] & bit);
            row[step.operand / 8] |= bit;
            if (holds && !postpone(m, step.other, at)) return FAILURE;
        } else if (step.kind == CHECK) {
            holds = is_at(step.operand, m->text, at);
        } else if (step.kind == MARK) {
            if (!postpone(m, ~step.operand, m->marks[step.operand])) return FAILURE;
            m->marks[step.operand] = at;
        } else if (step.kind == ACCEPT) {
            /* The forks that were taken beyond this byte led nowhere, but those at it may have. */
            const int64_t offset = (at - m->origin) * m->row_bytes;
            if (offset < m->taken.size) memset(m->taken.data + offset, 0, m->row_bytes);
            m->marks[1] = at;
            return MATCH;
        }
        position = holds ? step.next : resume(m, &at);
    }
    return NO_MATCH;
}

static int search_from(Matcher *m, int64_t at) {
    const Text text = m->text;
    memset(m->marks, 0, sizeof m->marks);
    for (; at <= text.size; at++) {
        while (at < text.size && !m->first_bytes[(uint8_t)text.data[at]]) at++;
        const int outcome = match_from(m, at);
        if (outcome != NO_MATCH) return outcome;
    }
    return NO_MATCH;
}

ROUTINE(match_whole_strings) {
    Matcher m;
    open_matcher(&m, call);
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        set_text(&m, text_at(&call->inputs[0], i));
        const int outcome = match_from(&m, 0);
        if (outcome == FAILURE) return false;
        ((uint8_t *)call->outputs[0].data)[i] = outcome == MATCH;
    }
    return true;
}

static void append_rewrite(Draft *draft, const Matcher *m) {
    const Array *texts = &draft->call->inputs[4];
    append(draft, text_at(texts, 0));
    for (int64_t i = 1; i < texts->count; i++) {
        const int64_t *ends = &m->marks[2 * draft->call->parameters[i]];
        append(draft, part_of(m->text, ends[0], ends[1]));
        append(draft, text_at(texts, i));
    }
}

/* Returns where the next character begins, or the next byte if there is no character at `at`. */
static int64_t after_character(Text text, int64_t at) {
    int64_t end = at;
    if (at == text.size || (uint8_t)text.data[at] < 0x80) return at + 1;
    const int32_t character = next_lenient(text, &end);
    return character == MALFORMED || character > LAST_CHARACTER ? at + 1 : end;
}

/* Also takes the texts of the rewrite. The parameters are whether to replace all matches, and the
 * groups that go between those texts. */
ROUTINE(replace_matches) {
    Matcher m;
    Draft draft;
    open_matcher(&m, call);
    open_draft(&draft, call);
    String *results = call->outputs[0].data;
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        set_text(&m, text_at(&call->inputs[0], i));
        if (!may_work_on(call, m.text.size)) return false;
        int64_t copied = 0, last_end = -1;
        for (int64_t at = 0, outcome; (outcome = search_from(&m, at)) != NO_MATCH;) {
            if (outcome == FAILURE) return false;
            if (m.marks[1] == last_end) { /* An empty match cannot directly follow another. */
                at = after_character(m.text, at);
                continue;
            }
            append(&draft, part_of(m.text, copied, m.marks[0]));
            append_rewrite(&draft, &m);
            at = copied = last_end = m.marks[1];
            if (!call->parameters[0]) break;
        }
        results[i] = string_at(&call->inputs[0], i);
        if (last_end < 0) continue;
        append(&draft, part_of(m.text, copied, m.text.size));
        if (!finish(&draft, &results[i])) return false;
    }
    return true;
}
