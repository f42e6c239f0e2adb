// A library that keeps `stuck` inside the loader.
void await_line(void);

__attribute__((constructor)) static void start(void) { await_line(); }
