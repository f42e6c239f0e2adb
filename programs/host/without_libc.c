/* A library for -nostdlib, whose constructor may run before the C library's. */
void *malloc(unsigned long);

void *kept;

__attribute__((constructor)) static void early_site(void) { kept = malloc(1 << 20); }
