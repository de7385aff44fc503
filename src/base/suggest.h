/* "Did you mean": the known name that is nearest to one that was mistyped. */
#ifndef GESSO_BASE_SUGGEST_H
#define GESSO_BASE_SUGGEST_H

typedef struct suggestion {
    const char *word;
    int distance;   /* of the best name so far */
    char text[160]; /* " Did you mean NAME?"; "" while no name is near enough */
} suggestion;

suggestion suggest_for(const char *word);

/* Considers one name. Case, and the difference between "-", "_" and a blank, count for nothing. */
void suggest_name(suggestion *s, const char *name);

/* Considers each of "a, b, c", which may be NULL. */
void suggest_among(suggestion *s, const char *names);

#endif
