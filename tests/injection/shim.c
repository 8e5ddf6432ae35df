/* Preloaded into a process, it counts the calls that change files under one folder, and makes one of them fail.
   It sits below Python, NumPy and HDF5, so it meets their writes too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FULL_DISK, IO_ERROR, DEATH_BEFORE, DEATH_AFTER };
enum { GO, FAIL, GO_AND_DIE, HALF };

/* In memory that the parent shares, so that it outlives a death. */
static struct { long calls, committed; char failed[240]; } *report;
static char root[1024];
static long chosen;
static int fault;

void inject(void *shared, const char *folder, long call, int kind) {
    snprintf(root, sizeof root, "%s/", folder);
    chosen = call, fault = kind, report = shared;
}

static int verdict(const char *name, int folder, const char *path, int needs_space) {
    char link[64], place[2048];
    if (!report) return GO;
    if (path && path[0] == '/') snprintf(place, sizeof place, "%s", path);
    else {
        if (folder == AT_FDCWD) strcpy(link, "/proc/self/cwd");
        else snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
        ssize_t size = readlink(link, place, 1024);
        if (size < 0) return GO;
        snprintf(place + size, sizeof place - size, "/%s", path ? path : "");
    }
    if (strncmp(place, root, strlen(root))) return GO;
    if (fault == FULL_DISK && !needs_space) return GO;
    long call = __atomic_fetch_add(&report->calls, 1, __ATOMIC_SEQ_CST);
    if (call < chosen || (call > chosen && fault != FULL_DISK)) return GO; /* A disk stays full. */
    if (call == chosen) snprintf(report->failed, sizeof report->failed, "%s %.200s", name, place + strlen(root));
    if (fault == DEATH_BEFORE) kill(getpid(), SIGKILL);
    if (fault == DEATH_AFTER) return GO_AND_DIE;
    if (fault == FULL_DISK && call == chosen && !strcmp(name, "write")) return HALF;
    errno = fault == FULL_DISK ? ENOSPC : EIO;
    return FAIL;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define GUARD(name, folder, path, needs_space, failure, call)  \
    int what = verdict(#name, folder, path, needs_space);      \
    if (what == FAIL) return failure;                          \
    __auto_type result = call;                                 \
    if (what == GO_AND_DIE) kill(getpid(), SIGKILL);           \
    return result;

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if ((flags & O_ACCMODE) == O_RDONLY) return REAL(open64)(path, flags, mode);
    GUARD(open, AT_FDCWD, path, flags & O_CREAT, -1, REAL(open64)(path, flags, mode))
}

static int noting_commits(const char *from, const char *to) {
    int result = REAL(rename)(from, to);
    const char *step = strstr(to, "checkpoints/step-");
    if (report && !result && step && !strchr(step, '.')) report->committed = atol(step + strlen("checkpoints/step-"));
    return result;
}

ssize_t write(int file, const void *data, size_t size) {
    GUARD(write, file, NULL, 1, -1, REAL(write)(file, data, what == HALF ? (size + 1) / 2 : size))
}
ssize_t pwrite64(int file, const void *data, size_t size, off64_t at) {
    GUARD(pwrite, file, NULL, 1, -1, REAL(pwrite64)(file, data, size, at))
}
size_t fwrite(const void *data, size_t size, size_t count, FILE *file) {
    GUARD(fwrite, fileno(file), NULL, 1, 0, REAL(fwrite)(data, size, count, file))
}
int fsync(int file) { GUARD(fsync, file, NULL, 1, -1, 0) } /* No power is cut here, so it need not wait. */
int ftruncate64(int file, off64_t size) { GUARD(ftruncate, file, NULL, 1, -1, REAL(ftruncate64)(file, size)) }
int mkdir(const char *path, unsigned mode) { GUARD(mkdir, AT_FDCWD, path, access(path, F_OK), -1, REAL(mkdir)(path, mode)) }
int rename(const char *from, const char *to) { GUARD(rename, AT_FDCWD, to, 1, -1, noting_commits(from, to)) }
int unlink(const char *path) { GUARD(unlink, AT_FDCWD, path, 0, -1, REAL(unlink)(path)) }
int unlinkat(int folder, const char *path, int flags) { GUARD(unlink, folder, path, 0, -1, REAL(unlinkat)(folder, path, flags)) }
int rmdir(const char *path) { GUARD(rmdir, AT_FDCWD, path, 0, -1, REAL(rmdir)(path)) }
