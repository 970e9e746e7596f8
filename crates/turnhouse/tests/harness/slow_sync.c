// Preloaded, this makes each sync slow, and adds the name of its thread to the file SYNC_LOG.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int file) {
    char thread[16];
    prctl(PR_GET_NAME, thread);
    FILE *log = fopen(getenv("SYNC_LOG"), "a");
    fprintf(log, "%s\n", thread);
    fclose(log);
    usleep(10000);
    return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }
int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
