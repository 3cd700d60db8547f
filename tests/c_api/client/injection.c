#define _GNU_SOURCE
#include "injection.h"

#include <errno.h>

#ifdef __GLIBC__
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int armed, countdown;

void arm(Fault fault, int spared) {
    countdown = spared;
    armed = fault;
}

bool disarm(void) {
    armed = NO_FAULT;
    return countdown < 0;
}

static bool fails(Fault fault, int code) {
    if (fault == WRITES && fails(DEATH_IN_A_WRITE, 0)) _exit(DIED);
    if (armed != (int)fault || countdown-- != 0) return false;
    errno = code;
    return true;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    int (*real)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    *(void **)&real = dlsym(RTLD_NEXT, "pthread_create");
    return fails(THREADS, EAGAIN) ? EAGAIN : real(thread, attributes, run, argument);
}

ssize_t read(int file, void *bytes, size_t len) {
    return fails(READS, EIO) ? -1 : syscall(SYS_read, file, bytes, len);
}

ssize_t pread64(int file, void *bytes, size_t len, off64_t offset) {
    return fails(READS, EIO) ? -1 : syscall(SYS_pread64, file, bytes, len, offset);
}

ssize_t write(int file, const void *bytes, size_t len) {
    return fails(WRITES, ENOSPC) ? -1 : syscall(SYS_write, file, bytes, len);
}

ssize_t pwrite64(int file, const void *bytes, size_t len, off64_t offset) {
    return fails(WRITES, ENOSPC) ? -1 : syscall(SYS_pwrite64, file, bytes, len, offset);
}

int fsync(int file) {
    return fails(WRITES, ENOSPC) ? -1 : (int)syscall(SYS_fsync, file);
}

int rename(const char *from, const char *to) {
    enum { WORKING_FOLDER = -100 };
    return fails(WRITES, ENOSPC) ? -1 : renameat(WORKING_FOLDER, from, WORKING_FOLDER, to);
}

// The sanitizer has an allocator of its own.
#ifndef __SANITIZE_ADDRESS__
static bool is_our_thread(void) {
    char name[16];
    prctl(PR_GET_NAME, name);
    return strcmp(name, "quipu-template") != 0 && strcmp(name, "quipu-matcher") != 0;
}

static bool is_refused(size_t len) {
    if (len < LARGE) return false;
    return fails(LARGE_ALLOCATIONS, ENOMEM) || (is_our_thread() && fails(OUR_LARGE_ALLOCATIONS, ENOMEM));
}

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
size_t malloc_usable_size(void *);

void *malloc(size_t len) {
    return is_refused(len) ? NULL : __libc_malloc(len);
}

void *calloc(size_t count, size_t len) {
    return is_refused(count * len) ? NULL : __libc_calloc(count, len);
}

void *realloc(void *old, size_t len) {
    // glibc never fails to shrink.
    return len > malloc_usable_size(old) && is_refused(len) ? NULL : __libc_realloc(old, len);
}

void *mmap64(void *address, size_t len, int access, int flags, int file, off64_t offset) {
    if (is_refused(len)) return MAP_FAILED;
    return (void *)syscall(SYS_mmap, address, len, access, flags, file, offset);
}
#endif
#endif
