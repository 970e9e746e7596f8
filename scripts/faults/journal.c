// Preloaded, this journals what a process does to a home's records. journal.py reads the journal.
//
// JOURNAL_FILE     where the entries go; several processes may share it
// JOURNAL_HOME     the folder whose records are watched
// JOURNAL_SYNC_US  how long each sync takes; none reaches the real disk
// JOURNAL_OUTPUT   if set, writes to all other files, pipes and sockets are journaled too
//
// A change to a record is journaled after it is made, and output before it leaves. So the journal
// never makes a sync look earlier, or wider, than it was.
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum kind { OPEN, WRITE, TRUNCATE, RENAME, UNLINK, SYNC_START, SYNC_END, OUTPUT };

// The path and the data follow, and then END, by which an entry that a kill cut short is known.
struct header {
    uint32_t kind, thread_id;
    uint64_t inode, offset;
    uint32_t path_length, data_length;
    char thread[16];
};
static const char END[4] = "\xff" "END";

static int journal;
static const char *home;
static useconds_t sync_us;
static bool with_output;

__attribute__((constructor)) static void start(void) {
    int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC;
    journal = syscall(SYS_openat, AT_FDCWD, getenv("JOURNAL_FILE"), flags, 0600);
    if (journal < 0) abort();
    home = getenv("JOURNAL_HOME");
    sync_us = atoi(getenv("JOURNAL_SYNC_US"));
    with_output = getenv("JOURNAL_OUTPUT");
}

// One append, so that the entries of all threads and processes fall into one order.
static void note(enum kind kind, int fd, const char *path, off_t offset, const void *data,
                 size_t length) {
    struct stat status = {0};
    if (fd >= 0) fstat(fd, &status);
    struct header header = {kind, gettid(), status.st_ino, offset, strlen(path), length, ""};
    prctl(PR_GET_NAME, header.thread);
    struct iovec parts[] = {
        {&header, sizeof header},
        {(void *)path, header.path_length},
        {(void *)data, length},
        {(void *)END, sizeof END},
    };
    if (syscall(SYS_writev, journal, parts, 4) < 0) abort();
}

static const char *path_of(int fd, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return path;
}

// The same files as RECORDS in disk.py.
static bool is_record(const char *path) {
    size_t length = strlen(home);
    if (strncmp(path, home, length) || path[length] != '/') return false;
    const char *name = path + length + 1;
    return !strcmp(name, "sessions.db") || !strcmp(name, "sessions.db-wal") ||
           !strcmp(name, "sessions.db-journal") || !fnmatch("audit*.jsonl", name, FNM_PATHNAME);
}

static void note_output(int fd, const char *path, const struct iovec *parts, size_t count) {
    for (size_t i = 0; with_output && i < count; i++)
        note(OUTPUT, fd, path, 0, parts[i].iov_base, parts[i].iov_len);
}

// An offset of -1 is the file's own position.
static ssize_t write_at(int fd, const struct iovec *parts, int count, off_t offset) {
    char path[PATH_MAX];
    bool record = is_record(path_of(fd, path));
    if (!record) note_output(fd, path, parts, count);
    ssize_t written = offset < 0 ? syscall(SYS_writev, fd, parts, count)
                                 : pwritev(fd, parts, count, offset);
    if (!record || written <= 0) return written;
    if (offset < 0) offset = lseek(fd, 0, SEEK_CUR) - written;
    for (size_t left = written; left; parts++) {
        size_t length = parts->iov_len < left ? parts->iov_len : left;
        note(WRITE, fd, path, offset, parts->iov_base, length);
        offset += length;
        left -= length;
    }
    return written;
}

ssize_t write(int fd, const void *data, size_t length) {
    return write_at(fd, &(struct iovec){(void *)data, length}, 1, -1);
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    return write_at(fd, parts, count, -1);
}

ssize_t pwrite(int fd, const void *data, size_t length, off_t offset) {
    return write_at(fd, &(struct iovec){(void *)data, length}, 1, offset);
}

ssize_t send(int fd, const void *data, size_t length, int flags) {
    note_output(fd, "socket", &(struct iovec){(void *)data, length}, 1);
    return sendto(fd, data, length, flags, NULL, 0);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    note_output(fd, "socket", message->msg_iov, message->msg_iovlen);
    return syscall(SYS_sendmsg, fd, message, flags);
}

int ftruncate(int fd, off_t length) {
    char path[PATH_MAX];
    int result = syscall(SYS_ftruncate, fd, length);
    if (!result && is_record(path_of(fd, path))) note(TRUNCATE, fd, path, length, NULL, 0);
    return result;
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    int fd = syscall(SYS_openat, AT_FDCWD, path, flags, has_mode ? va_arg(rest, mode_t) : 0);
    va_end(rest);
    if (fd < 0 || !is_record(path)) return fd;
    if (flags & O_CREAT) note(OPEN, fd, path, 0, NULL, 0);
    if (flags & O_TRUNC) note(TRUNCATE, fd, path, 0, NULL, 0);
    return fd;
}

int rename(const char *from, const char *to) {
    int result = renameat(AT_FDCWD, from, AT_FDCWD, to);
    if (!result && is_record(from)) note(RENAME, -1, from, 0, to, strlen(to));
    return result;
}

int unlink(const char *path) {
    int result = unlinkat(AT_FDCWD, path, 0);
    if (!result && is_record(path)) note(UNLINK, -1, path, 0, NULL, 0);
    return result;
}

int fsync(int fd) {
    char path[PATH_MAX];
    if (fcntl(fd, F_GETFD) < 0) return -1;
    note(SYNC_START, fd, path_of(fd, path), 0, NULL, 0);
    if (sync_us) usleep(sync_us);
    note(SYNC_END, fd, path, 0, NULL, 0);
    return 0;
}

int fdatasync(int) __attribute__((alias("fsync")));
int open64(const char *, int, ...) __attribute__((alias("open")));
int ftruncate64(int, off64_t) __attribute__((alias("ftruncate")));
ssize_t pwrite64(int, const void *, size_t, off64_t) __attribute__((alias("pwrite")));
