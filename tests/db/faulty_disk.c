/* Preloaded, this makes the file system fail as $FAULT says: "locks" or "full". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DISK_BYTES = 100000 };

static int fault_is(const char *name) { return strcmp(getenv("FAULT"), name) == 0; }

/* As Lustre answers when it is mounted without locks. */
int failing_fcntl(int file, int command, void *argument) __asm__("fcntl64");
int failing_fcntl(int file, int command, void *argument) {
  int (*real)(int, int, ...) = dlsym(RTLD_NEXT, "fcntl64");
  if (fault_is("locks") && (command == F_SETLK || command == F_GETLK)) return errno = ENOSYS, -1;
  return real(file, command, argument);
}
int failing_old_fcntl(int, int, void *) __asm__("fcntl") __attribute__((alias("fcntl64")));

ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset) {
  ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
  if (fault_is("full") && offset + size > DISK_BYTES) return errno = ENOSPC, -1;
  return real(file, data, size, offset);
}
