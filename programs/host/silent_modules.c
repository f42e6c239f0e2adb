/* A libtorch_cpu with just enough to call the recorder back around one operator. */
#include <stdbool.h>

/* Too large for registers, so it is returned in memory as a C++ object is. */
typedef struct { void *pointer, *unused[2]; } Context;

/* at::RecordFunctionCallback */
typedef struct {
    Context (*start)(void *record);
    void (*end)(void *record);
    double probability;
    bool scopes[16];
} Callback;

static Callback for_operators;

long _ZTVN3c1010TensorImplE[3] = {1};

long _ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE(Callback callback) {
    if (callback.scopes[0]) for_operators = callback;
    return 1;
}

const char *_ZNK2at14RecordFunction4nameEv(void *record) { return "aten::add"; }
long _ZN2at15sequence_number4peekEv(void) { return 0; }
bool _ZN3c108GradMode10is_enabledEv(void) { return false; }

void operate(void) {
    char record;
    for_operators.start(&record);
    for_operators.end(&record);
}
