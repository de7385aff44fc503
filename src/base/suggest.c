#include "base/suggest.h"

#include "base/str.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST = 128, LEAST_PART = 3 };

/* Gives the length, or 0 for a word that is too long. A flag's dashes are dropped. */
static int fold(const char *word, char folded[LONGEST])
{
    int bytes = 0;
    for (word += strspn(word, "-"); *word; word++) {
        if (bytes == LONGEST - 1)
            return 0;
        const char c = *word;
        folded[bytes++] = (char)(c == '_' || c == ' ' ? '-' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    folded[bytes] = '\0';
    return bytes;
}

/* How many letters must be added, dropped, changed or swapped with a neighbour. */
static int count_edits(const char *a, int a_bytes, const char *b, int b_bytes)
{
    int rows[3][LONGEST] = {0};
    for (int i = 0; i <= a_bytes; i++) {
        int *row = rows[i % 3];
        const int *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (int k = 0; k <= b_bytes; k++) {
            if (i == 0 || k == 0) {
                row[k] = i + k;
                continue;
            }
            const int with_gap = MIN(above[k], row[k - 1]) + 1;
            row[k] = MIN(with_gap, above[k - 1] + (a[i - 1] != b[k - 1]));
            if (i > 1 && k > 1 && a[i - 1] == b[k - 2] && a[i - 2] == b[k - 1])
                row[k] = MIN(row[k], two_above[k - 2] + 1);
        }
    }
    return rows[a_bytes % 3][b_bytes];
}

suggestion suggest_for(const char *word)
{
    return (suggestion){.word = word, .distance = INT_MAX};
}

/* A slip of the fingers comes first, then a name that starts with the word, then one that has it further on.
 */
void suggest_name(suggestion *s, const char *name)
{
    char typed[LONGEST], known[LONGEST];
    const int typed_bytes = fold(s->word, typed), known_bytes = fold(name, known);
    if (typed_bytes == 0 || known_bytes == 0)
        return;
    const int edits = count_edits(typed, typed_bytes, known, known_bytes);
    const char *part = typed_bytes >= LEAST_PART ? strstr(known, typed) : NULL;
    const int distance = edits <= (typed_bytes + 1) / 4 ? edits
                         : part                         ? (part == known ? LONGEST : 2 * LONGEST) + edits
                                                        : INT_MAX;
    if (distance >= s->distance)
        return;
    s->distance = distance;
    snprintf(s->text, sizeof s->text, " Did you mean %.128s?", name);
}

void suggest_among(suggestion *s, const char *names)
{
    for (char name[STR_ITEM_BYTES]; str_next_item(&names, name);)
        suggest_name(s, name);
}
