// Makes one chosen call into the C library fail. The client defines the functions itself, so they
// take the place of glibc's for a static and for a shared libquipu.
#ifndef INJECTION_H
#define INJECTION_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    NO_FAULT,
    THREADS,
    READS,
    WRITES,
    DEATH_IN_A_WRITE,
    LARGE_ALLOCATIONS,
    // Spares the threads that run minijinja and llguidance, whose input is only bounded.
    OUR_LARGE_ALLOCATIONS,
} Fault;

// Smaller allocations do not fail: no library survives an exhausted heap. The largest of a fixed
// size is 320,000 bytes, for compiling a regular expression.
enum { LARGE = 320 << 10 };

// The exit status after DEATH_IN_A_WRITE.
enum { DIED = 77 };

// The call of that kind which follows `spared` others will fail, on whichever thread it is.
void arm(Fault fault, int spared);
// Tells whether the call came.
bool disarm(void);

#endif
