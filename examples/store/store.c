#include <string.h>

static struct { char key[32]; int count; } items[1000];
static int used;

/* Adds one to a key's count, and returns the count. Returns -1 if the store is full. */
int store_add(const char *key) {
    int at = 0;
    while (at < used && strcmp(items[at].key, key) != 0)
        at++;
    if (at == used && used < 1000)
        strcpy(items[used++].key, key);
    int count = at < used ? ++items[at].count : -1;
    return count;
}
